"""Ten farthest-first heads are unusual handwritten digits, and 10-means finds typical ones. Saves digits.png."""

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits

import incluster

images, digits = load_digits(return_X_y=True)
engine = incluster.Engine()
engine.insert_many(images[:1500])
farthest_first, kmeans = engine.farthest_first(max_k=10), engine.kmeans(10)


def report_quality(name, labels, centers):
    """Purity is the fraction of images that show their cluster's most common digit."""
    purity = sum(np.bincount(digits[: len(labels)][labels == label]).max() for label in range(10)) / len(labels)
    error = np.sqrt(np.mean(np.sum((engine.points() - centers[labels]) ** 2, axis=1)))
    print(f"{name}, {len(labels):,} images: purity {purity:.0%}, RMS distance to the center {error:.1f}")


report_quality("10-means", kmeans.labels(), kmeans.centers())
for image in images[1500:]:
    engine.insert(image)
heads = images[farthest_first.heads(10)]
report_quality("10-means", kmeans.labels(), kmeans.centers())  # Lloyd's iterations resume from the previous centers.
report_quality("Heads", farthest_first.labels(10), heads)
print(f"Every image is within {farthest_first.radius(10):.1f} of a head")

figure = Figure(figsize=(10, 2.2), layout="constrained")
for row, name, center_images in zip(figure.subfigures(2), ["Heads", "Means"], [heads, kmeans.centers()], strict=True):
    row.supylabel(name)
    for image, ax in zip(center_images, row.subplots(1, 10), strict=True):
        ax.imshow(image.reshape(8, 8), cmap="gray_r")
        ax.set_axis_off()
figure.savefig("digits.png")
