"""Maps each supported `step` override of MiniGrid to a task rule, and reads that rule's targets."""

from typing import Any

import numpy as np
from minigrid.envs.babyai.core import verifier

from matchfit.grid import instructions, rules
from matchfit.grid.reference.provenance import has_reference_methods, list_reference_step_classes
from matchfit.grid.reference.snapshot import EpisodeSnapshot, UnsupportedEpisodeError, encode_type_and_color

_TASK_RULES = {
    "MemoryEnv": rules.MEMORY,
    "BlockedUnlockPickupEnv": rules.PICK_UP,
    "KeyCorridorEnv": rules.PICK_UP,
    "ObstructedMazeEnv": rules.PICK_UP,
    "UnlockPickupEnv": rules.PICK_UP,
    "UnlockEnv": rules.UNLOCK,
    "RedBlueDoorEnv": rules.RED_BLUE_DOORS,
    "FetchEnv": rules.FETCH,
    "PutNearEnv": rules.PUT_NEAR,
    "GoToDoorEnv": rules.GO_TO_DOOR,
    "GoToObjectEnv": rules.GO_TO_OBJECT,
    "DynamicObstaclesEnv": rules.OBSTACLES,
    "RoomGridLevel": rules.BABYAI,
}
_VERBS: dict[type, int] = {
    verifier.GoToInstr: instructions.GO_TO,
    verifier.OpenInstr: instructions.OPEN,
    verifier.PickupInstr: instructions.PICK_UP,
    verifier.PutNextInstr: instructions.PUT_NEXT,
}


def get_task_rule(env: Any) -> int:
    step_classes = list_reference_step_classes(env)
    if step_classes is None or len(step_classes) > 1:
        return rules.UNKNOWN
    task_rule = _TASK_RULES.get(step_classes[0], rules.UNKNOWN) if step_classes else rules.PLAIN
    if task_rule == rules.BABYAI and verifier.use_done_actions:
        return rules.UNKNOWN
    if task_rule == rules.OBSTACLES and not (
        has_reference_methods(env, ("place_obj", "_rand_int")) and env.action_space.n == 3
    ):
        return rules.UNKNOWN
    return task_rule


def read_episode(env: Any, task_rule: int) -> EpisodeSnapshot:
    """Return the episode that `env` just started, or raise UnsupportedEpisodeError."""
    if task_rule == rules.UNKNOWN:
        raise UnsupportedEpisodeError
    snapshot = EpisodeSnapshot(env, env.obstacles if task_rule == rules.OBSTACLES else ())
    agent = snapshot.agent
    if task_rule == rules.MEMORY:
        if not (isinstance(env.success_pos, tuple) and isinstance(env.failure_pos, tuple)):
            raise UnsupportedEpisodeError
        agent["target_x"], agent["target_y"] = env.success_pos
        agent["secondary_x"], agent["secondary_y"] = env.failure_pos
    elif task_rule == rules.PICK_UP:
        agent["target"] = snapshot.get_object_id(env.obj) or -1
    elif task_rule == rules.UNLOCK:
        agent["target"] = snapshot.get_door_id(env.door)
    elif task_rule == rules.RED_BLUE_DOORS:
        agent["target"], agent["secondary"] = snapshot.get_door_id(env.blue_door), snapshot.get_door_id(env.red_door)
    elif task_rule == rules.FETCH:
        agent["target"] = encode_type_and_color(env.targetType, env.targetColor)
    elif task_rule == rules.PUT_NEAR:
        agent["target"] = encode_type_and_color(env.target_type, env.target_color)
        agent["target_x"], agent["target_y"] = snapshot.validate_position(env.target_pos)
        agent["secondary"] = encode_type_and_color(env.move_type, env.moveColor)
    elif task_rule == rules.GO_TO_DOOR:
        agent["target_x"], agent["target_y"] = env.target_pos
    elif task_rule == rules.GO_TO_OBJECT:
        agent["target"] = encode_type_and_color(env.targetType, env.target_color)
    elif task_rule == rules.OBSTACLES:
        are_positions_current = all(
            obstacle.cur_pos is not None and env.grid.get(*obstacle.cur_pos) is obstacle for obstacle in env.obstacles
        )
        if not (are_positions_current and isinstance(env.np_random.bit_generator, np.random.PCG64)):
            raise UnsupportedEpisodeError
        agent["target"] = len(env.obstacles)
    elif task_rule == rules.BABYAI:
        _read_instruction(snapshot, env.instrs)
    return snapshot


def _read_instruction(snapshot: EpisodeSnapshot, instruction: Any) -> None:
    halves = [instruction]
    if type(instruction) in (verifier.BeforeInstr, verifier.AfterInstr):
        halves = [instruction.instr_a, instruction.instr_b]
        if type(instruction) is verifier.AfterInstr:
            halves.reverse()
        snapshot.agent["strict"] = bool(instruction.strict)
    clauses: dict[int, Any] = {}
    for i, half in enumerate(halves):
        parts = (half.instr_a, half.instr_b) if type(half) is verifier.AndInstr else (half,)
        clauses |= dict(enumerate(parts, 2 * i))
    if len(set(map(id, clauses.values()))) < len(clauses):  # A repeated clause would share its state.
        raise UnsupportedEpisodeError
    for i, clause in clauses.items():
        if not (verb := _VERBS.get(type(clause))):
            raise UnsupportedEpisodeError
        if verb == instructions.PUT_NEXT:
            _read_description(snapshot, clause.desc_move, 1 << 2 * i, uses_position=False)
            _read_description(snapshot, clause.desc_fixed, 2 << 2 * i, uses_position=True)
        else:
            _read_description(snapshot, clause.desc, 1 << 2 * i, uses_position=verb == instructions.GO_TO)
        carried = snapshot.get_object_id(getattr(clause, "preCarrying", None))
        snapshot.clauses[i] = verb, bool(getattr(clause, "strict", False)), carried, False


def _read_description(snapshot: EpisodeSnapshot, description: Any, role: int, uses_position: bool) -> None:
    """Give `role` to the matching objects. Walls match a color too, which matters only if `uses_position`."""
    if type(description) is not verifier.ObjDesc or len(description.obj_set) != len(description.obj_poss):
        raise UnsupportedEpisodeError
    for world_object, position in zip(description.obj_set, description.obj_poss, strict=True):
        if object_id := snapshot.get_object_id(world_object):
            snapshot.add_role(object_id, role, position if uses_position else None)
        elif uses_position:
            raise UnsupportedEpisodeError
