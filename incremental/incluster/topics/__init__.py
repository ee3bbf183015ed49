"""Topic modeling by thresholded SVD (Bansal, Bhattacharyya and Kannan). This requires the `sklearn` extra.

Three stages estimate the topics: `thresholds`, `clustering` and `catchwords`. Each estimate is a mean of documents,
and so includes words of other topics. A few expectation-maximization steps, in `em_refinement`, remove those.
"""

from incluster.topics.estimator import ThresholdedSVD

__all__ = ["ThresholdedSVD"]
