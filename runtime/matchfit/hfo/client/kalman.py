"""The measurement update of a Kalman filter (Kalman, 1960), for one scalar measurement at a time."""

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function

# A filter of up to four variables. `correction` accumulates this cycle's changes to them.
FILTER = np.dtype([("covariance", "f8", (4, 4)), ("correction", "f8", 4), ("cross_covariance", "f8", 4)])
Vector = tuple[float, float, float, float]


@device_function
def reset_filter(estimate: Record, variances: Vector) -> None:
    for i in range(4):
        estimate.correction[i] = 0.0
        for j in range(4):
            estimate.covariance[i, j] = variances[i] * (i == j)


@device_function
def get_innovation(estimate: Record, jacobian: Vector, residual: float, noise: float) -> float:
    """Return the normalized innovation squared of a measurement."""
    variance = noise
    for i in range(4):
        for j in range(4):
            variance += jacobian[i] * estimate.covariance[i, j] * jacobian[j]
    return residual**2 / variance


@device_function
def apply_measurement(estimate: Record, jacobian: Vector, residual: float, noise: float) -> None:
    """`residual` is the measurement minus its prediction from the uncorrected state, and `noise` is its variance."""
    covariance, cross, correction = estimate.covariance, estimate.cross_covariance, estimate.correction
    variance = noise
    for i in range(4):
        cross[i] = covariance[i, 0] * jacobian[0] + covariance[i, 1] * jacobian[1]
        cross[i] += covariance[i, 2] * jacobian[2] + covariance[i, 3] * jacobian[3]
        variance += jacobian[i] * cross[i]
        residual -= jacobian[i] * correction[i]
    for i in range(4):
        gain = cross[i] / variance
        correction[i] += gain * residual
        for j in range(4):
            covariance[i, j] -= gain * cross[j]


@device_function
def pop_correction(estimate: Record) -> Vector:
    correction = estimate.correction
    values = correction[0], correction[1], correction[2], correction[3]
    correction[0] = correction[1] = correction[2] = correction[3] = 0.0
    return values


@device_function
def get_rounding_noise(step: float) -> float:
    """Return the variance of the error of rounding to multiples of `step`."""
    return step**2 / 12
