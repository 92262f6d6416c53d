"""Adam and Muon with gradient clipping, on weights that are views of one flat tensor.

A flat tensor is much faster for small networks. A step never waits for a GPU, so a CUDA graph can capture it.
"""

import math
from collections import defaultdict
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from matchfit_train.devices import has_fast_bfloat16
from matchfit_train.errors import DivergenceError

_BETA2 = 0.999
_MIN_MUON_DIMENSION = 16  # A matrix with fewer rows or columns, such as an output layer's, is updated by Adam.
_GPU_CHUNK_SIZE = (
    24_576  # torch gives each 65,536 elements of a tensor to one GPU block, so smaller tensors are faster.
)
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)


class Adam:
    """Adam (Kingma and Ba, 2015) over the trainable parameters of `module`."""

    def __init__(self, module: nn.Module, max_grad_norm: float, beta1: float = 0.9, eps: float = 1e-8) -> None:
        trainable: dict[str, Tensor] = {
            name: weight for name, weight in module.named_parameters() if weight.requires_grad
        }
        self.weights = self._order_weights(trainable)
        self.flat_weights = self._flatten_weights(module)
        self.max_grad_norm = max_grad_norm
        self.beta1 = beta1
        self.eps = eps
        self.gradient = torch.zeros_like(self.flat_weights)
        self.first_moment = torch.zeros_like(self.flat_weights)
        self.second_moment = torch.zeros_like(self.flat_weights)
        self.step_count = self.flat_weights.new_zeros(())
        self.learning_rate = self.flat_weights.new_zeros(())
        self._nan_flag = self.flat_weights.new_zeros(())  # Becomes NaN once a loss or a gradient is not finite.

    def make_target(self, module: nn.Module) -> Any:
        """Return a copy of `module` that `update_target` moves."""
        target = deepcopy(module)
        self._target_weights = self._flatten_weights(target)
        return target

    def update_target(self, tau: float) -> None:
        """θ′ ← τθ + (1 − τ)θ′ (Lillicrap et al., 2016)."""
        self._target_weights.lerp_(self.flat_weights, tau)

    def step(self, outputs: Tensor, output_gradient: Tensor | None = None) -> None:
        """Minimize `outputs`, or else a loss whose gradient with respect to `outputs` is `output_gradient`."""
        gradients = torch.autograd.grad(outputs, list(self.weights.values()), output_gradient, materialize_grads=True)
        torch.cat([gradient.reshape(-1) for gradient in gradients], out=self.gradient)
        norm = self.gradient.dot(self.gradient).sqrt()
        self._nan_flag += 0 * (norm + outputs.detach().sum())
        self._apply_gradient(clip_divisor=(norm / self.max_grad_norm).clamp(min=1))

    def raise_if_diverged(self) -> None:
        if self._nan_flag.isnan():
            raise DivergenceError

    def list_state(self) -> list[Tensor]:
        """Return every tensor that `step` changes, including the weights."""
        return [self.flat_weights, self.first_moment, self.second_moment, self.step_count, self._nan_flag]

    def state_dict(self) -> dict[str, Any]:
        first, second = (self._split_by_weight(moment) for moment in (self.first_moment, self.second_moment))
        return {"steps": self.step_count, "first": first, "second": second}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the moments. A weight that has never been updated may have none."""
        self.step_count.copy_(state["steps"])
        for moment, saved in ((self.first_moment, state["first"]), (self.second_moment, state["second"])):
            views = self._split_by_weight(moment)
            for name, values in saved.items():
                views[name].copy_(values.reshape_as(views[name]))

    def _order_weights(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        return weights

    def _flatten_weights(self, module: nn.Module) -> Tensor:
        """Move the module's weights into one tensor, of which they become views."""
        weights = [module.get_parameter(name) for name in self.weights]
        flat_weights = nn.utils.parameters_to_vector(weights).detach()
        nn.utils.vector_to_parameters(flat_weights, weights)
        return flat_weights

    def _apply_gradient(self, clip_divisor: Tensor, start: int = 0) -> None:
        """Update the weights from index `start` on, with the gradient divided by `clip_divisor`."""
        chunk_size = _GPU_CHUNK_SIZE if self.flat_weights.is_cuda else len(self.flat_weights)
        weights, gradients, first_moments, second_moments = (
            list(tensor[start:].split(chunk_size))
            for tensor in (self.flat_weights, self.gradient, self.first_moment, self.second_moment)
        )
        adam(
            params=weights,
            grads=gradients,
            exp_avgs=first_moments,
            exp_avg_sqs=second_moments,
            max_exp_avg_sqs=[],
            state_steps=list(self.step_count.repeat(len(weights))),
            fused=True,
            grad_scale=clip_divisor,
            amsgrad=False,
            beta1=self.beta1,
            beta2=_BETA2,
            lr=self.learning_rate,
            weight_decay=0.0,
            eps=self.eps,
            maximize=False,
        )
        self.step_count += 1

    def _split_by_weight(self, flat: Tensor) -> dict[str, Tensor]:
        return dict(zip(self.weights, flat.split([weight.numel() for weight in self.weights.values()]), strict=True))


class Muon(Adam):
    """Muon (Jordan et al., 2024): each large matrix moves along its orthogonalized momentum. Other weights use Adam.

    The two updates are scaled to a similar size, so one learning rate serves both (Liu et al., 2025, section 2.2).
    """

    def _order_weights(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Put the matrices first, grouped by shape, so that each group is updated as a batch."""
        names_by_shape: dict[tuple[int, int], list[str]] = defaultdict(list)
        for name, weight in weights.items():
            matrix = weight[0] if weight.dim() == 3 else weight  # Three axes hold the matrices of an ensemble.
            if matrix.dim() > 1 and min(shape := (len(matrix), matrix[0].numel())) >= _MIN_MUON_DIMENSION:
                names_by_shape[shape].append(name)
        self._group_shapes = [
            (sum(weights[name].numel() for name in names) // math.prod(shape), *shape)
            for shape, names in names_by_shape.items()
        ]
        return {name: weights[name] for names in names_by_shape.values() for name in names} | weights

    def _apply_gradient(self, clip_divisor: Tensor, start: int = 0) -> None:
        for count, rows, columns in self._group_shapes:
            group = slice(start, start + count * rows * columns)
            gradient = self.gradient[group] / clip_divisor
            momentum = self.first_moment[group].lerp_(gradient, 1 - self.beta1)
            direction = orthogonalize_matrices(gradient.lerp(momentum, self.beta1).view(count, rows, columns))
            scale = -0.2 * max(rows, columns) ** 0.5
            self.flat_weights[group].addcmul_(direction.flatten(), self.learning_rate, value=scale)
            start = group.stop
        super()._apply_gradient(clip_divisor, start)


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Bring each singular value of `matrices` [N, rows, columns] close to 1, by five Newton-Schulz iterations."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if is_tall else matrices
    x = x / (torch.linalg.matrix_norm(x, keepdim=True) + 1e-12)
    x = x.bfloat16() if has_fast_bfloat16(x.device) and x.shape[1] >= 64 else x
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return (x.mT if is_tall else x).float()


OPTIMIZERS = {"adam": Adam, "muon": Muon}
