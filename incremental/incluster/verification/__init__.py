"""The comparisons behind `Engine.verify`. Each describes the first difference that it finds, or returns None."""
