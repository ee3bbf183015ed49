import importlib
import os
import pkgutil
import signal

import pytest
from hypothesis import HealthCheck, Phase, settings

import incluster
from incluster.views import registry

# Hypothesis also draws the constants of imported modules, so its examples would depend on which tests ran earlier.
for module in pkgutil.walk_packages(incluster.__path__, "incluster."):
    if module.name != "incluster.__main__":
        importlib.import_module(module.name)

_COMMON_SETTINGS = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=25, stateful_step_count=20, derandomize=True, **_COMMON_SETTINGS)
settings.register_profile("long", max_examples=500, stateful_step_count=60, **_COMMON_SETTINGS)
settings.register_profile("no-shrink", settings.get_profile("quick"), phases=[Phase.explicit, Phase.generate])
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

# A shell starts a background job with SIGINT ignored, and several tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def view_registry(monkeypatch):
    """Confine `register_view` to one test."""
    monkeypatch.setattr(registry, "_view_classes", registry._view_classes.copy())
    return registry._view_classes
