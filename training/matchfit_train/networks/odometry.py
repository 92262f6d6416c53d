"""Dead reckoning on a grid, from the agent's actions and views.

Rooms look alike, and a policy without a sense of position circles through them. An LSTM learns to track position only
slowly, because the turn that matters may lie further back than its gradients reach.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from matchfit.envs.spaces.observations import InputSpec
from matchfit.policy.base import LAST_ACTION
from matchfit_train import gridworld as grid
from matchfit_train.config.settings import setting
from matchfit_train.tensors import TensorDict, register_constants

POSE = "pose"  # The key in the recurrent state.
POSE_INPUT = "odometry/pose"  # The key in a prepared observation.
_POSE_SIZE = 4
_CELLS_PER_UNIT = 8.0
_NO_MOTION = 3  # The motions are LEFT, RIGHT, FORWARD and this.
_MISMATCH_PENALTY = 20.0  # Relative to one immovable cell that matches.


@dataclass(frozen=True)
class OdometrySettings:
    odometry: bool = setting(
        False, "Give the network the position relative to the start", requires="lstm", defines_network=True
    )
    verify_motion: bool = setting(
        False,
        "Correct that estimate when the view contradicts the last action, as it does if a caller overrides it",
        requires="odometry",
        defines_network=True,
    )


class Odometry(nn.Module):
    """A pose is [N, 4]: the start's offset ahead and to the right, the heading, and whether the way ahead is clear.

    An action is counted at the next step, so that a caller who overrides it can report that in between. The state
    holds the pose, followed by the last view's cell classes if `verify_motion` is set.
    """

    walkable: Tensor
    headings: Tensor

    def __init__(self, view: InputSpec, embedding_size: int, settings: OdometrySettings) -> None:
        super().__init__()
        self.input_name = view.name
        self.embedding = nn.Linear(2 + grid.HEADING_COUNT, embedding_size, bias=False)
        nn.init.normal_(self.embedding.weight, std=0.3)
        self.verifier = MotionVerifier(*view.shape[:2]) if settings.verify_motion else None
        walkable = torch.isin(torch.arange(256), torch.tensor(grid.WALKABLE_TYPES))
        register_constants(self, walkable=walkable, headings=torch.arange(float(grid.HEADING_COUNT)))

    def make_initial_state(self, batch_size: int) -> TensorDict:
        size = _POSE_SIZE + (self.verifier.cell_count if self.verifier else 0)
        make_zeros = self.headings.new_zeros
        return {POSE: make_zeros(batch_size, size), LAST_ACTION: make_zeros(batch_size, dtype=torch.int64)}

    def forward(self, pose: Tensor) -> Tensor:
        return self.embedding(torch.cat([pose[:, :2] / _CELLS_PER_UNIT, (pose[:, 2:3] == self.headings).float()], 1))

    def update_pose(self, state: TensorDict, observation: TensorDict) -> tuple[Tensor, Tensor]:
        """Apply the last action, and return the current pose and the next value of `state["pose"]`."""
        views, action = observation[self.input_name], state[LAST_ACTION]
        ahead, right, heading, was_clear = state[POSE][:, :_POSE_SIZE].unbind(1)
        is_egocentric = grid.is_egocentric(views)
        motion = torch.where(
            (action > grid.FORWARD) | ((action == grid.FORWARD) & (was_clear == 0)), _NO_MOTION, action
        )
        cell_classes = []
        if self.verifier:
            cell_classes = [self.verifier.classify_cells(views) * is_egocentric[:, None]]
            motion = self.verifier.correct_motion(motion, was_clear, state[POSE][:, _POSE_SIZE:], *cell_classes)
        turn = (motion == grid.RIGHT).float() - (motion == grid.LEFT).float()
        straight = 1 - turn.abs()
        ahead, right = straight * ahead + turn * right, straight * right - turn * ahead
        ahead = ahead - (motion == grid.FORWARD).float()
        is_clear = grid.is_walkable_ahead(views, self.walkable) & is_egocentric
        pose = torch.stack([ahead, right, (heading + turn) % grid.HEADING_COUNT, is_clear.float()], 1)
        return pose, torch.cat([pose, *cell_classes], 1)


class MotionVerifier(nn.Module):
    """Checks a motion against two consecutive views, by the cells that never move.

    A motion that the views do not contradict is kept. So the verifier has no effect while the agent's own actions are
    taken on a map with standard rules, and it does not slow learning.
    """

    cell_classes: Tensor
    source_cells: Tensor
    has_source: Tensor
    is_forward: Tensor

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.cell_count = width * depth
        columns, rows = torch.cartesian_prod(torch.arange(width), torch.arange(depth)).T
        right, ahead = columns - width // 2, depth - 1 - rows
        # For each motion, where each cell of the current view lay in the previous view.
        source_columns = torch.stack([-ahead, ahead, right, right]) + width // 2
        source_rows = depth - 1 - torch.stack([right, -right, ahead + 1, ahead])
        has_source = (source_columns >= 0) & (source_columns < width) & (source_rows >= 0) & (source_rows < depth)
        cell_classes = torch.where(torch.isin(torch.arange(256), torch.tensor(grid.IMMOVABLE_TYPES)), 1.0, -1.0)
        cell_classes[grid.UNSEEN] = 0
        register_constants(
            self,
            cell_classes=cell_classes,
            source_cells=((source_columns * depth + source_rows) * has_source).flatten(),
            has_source=has_source.float(),
            is_forward=(torch.arange(_NO_MOTION + 1) == grid.FORWARD).float(),
        )

    def classify_cells(self, views: Tensor) -> Tensor:
        """Return [N, cells]: 1 for an immovable cell, 0 for an unseen one, and −1 for any other."""
        return self.cell_classes[views[..., grid.OBJECT_TYPE].flatten(1).long()]

    def correct_motion(self, motion: Tensor, was_clear: Tensor, previous: Tensor, current: Tensor) -> Tensor:
        """Return `motion` [N], replaced by the best-supported one where the cell classes contradict it."""
        predicted = previous.index_select(1, self.source_cells).reshape(-1, *self.has_source.shape) * self.has_source
        agreement = predicted * current[:, None]
        mismatch_counts = (-agreement).relu().sum(2)
        support = (agreement.relu() * (current[:, None].relu() + 0.01)).sum(2)  # Other matching cells only break ties.
        scores = support - _MISMATCH_PENALTY * mismatch_counts - 1e6 * self.is_forward * (1 - was_clear[:, None])
        is_contradicted = mismatch_counts.gather(1, motion[:, None])[:, 0] > 0
        return torch.where(is_contradicted, scores.argmax(1), motion)
