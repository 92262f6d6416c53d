"""The effects of body commands, and the motion of the ball and the players. The simulator and the server share it."""

import math

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function
from matchfit.envs.kernels.rng import uniform
from matchfit.hfo.game import world as w
from matchfit.hfo.game.world import clip, get_bearing, get_distance, get_length, wrap_angle


@device_function
def get_dash_efficiency(direction: float) -> float:
    """Return the fraction of a dash's power that is effective at `direction` degrees from the body angle."""
    angle = abs(direction) / 90
    if angle > 1:
        return w.SIDE_DASH_RATE + (w.BACK_DASH_RATE - w.SIDE_DASH_RATE) * (angle - 1)
    return 1 - (1 - w.SIDE_DASH_RATE) * angle


@device_function
def limit_dash_power(player: Record, power: float) -> float:
    """Return `power`, limited by the player's stamina. A backward dash costs twice as much."""
    available = player.stamina + w.STAMINA_EXTRA
    return clip(power, max(-100.0, -available / 2), min(100.0, available))


@device_function
def get_kick_loss(player: Record, ball: Record) -> float:
    """Return the fraction of a kick's power, in [0, 0.5], that is lost to the ball's distance and bearing."""
    offset = get_distance(player, ball) - w.PLAYER_SIZE - w.BALL_SIZE
    return 0.25 * (abs(get_bearing(player, ball.x, ball.y)) / math.pi + offset / w.KICK_MARGIN)


@device_function
def get_tackle_probability(player: Record, ball: Record) -> float:
    angle, distance = get_bearing(player, ball.x, ball.y), get_distance(player, ball)
    forward, lateral = distance * math.cos(angle) / w.TACKLE_LENGTH, distance * math.sin(angle) / w.TACKLE_WIDTH
    return max(0.0, 1 - forward**w.TACKLE_EXPONENT - lateral**w.TACKLE_EXPONENT) if forward > 0 else 0.0


@device_function
def _add_acceleration(obj: Record, magnitude: float, direction: float) -> None:
    obj.ax += magnitude * math.cos(direction)
    obj.ay += magnitude * math.sin(direction)


@device_function
def _sample_noise(rng_state: Record, max_magnitude: float) -> tuple[float, float]:
    """Sample a vector with a uniform length in [0, max_magnitude] and a uniform direction."""
    if max_magnitude == 0:
        return 0.0, 0.0
    magnitude, direction = uniform(rng_state, 0.0, max_magnitude), uniform(rng_state, -math.pi, math.pi)
    return magnitude * math.cos(direction), magnitude * math.sin(direction)


@device_function
def _kick_ball(
    ball: Record, power: float, direction: float, noise_scale: float, loss: float, rng_state: Record
) -> None:
    _add_acceleration(ball, power * w.KICK_RATE, direction)
    speed_term = 0.5 * get_length(ball.vx, ball.vy) / (w.BALL_MAX_SPEED * w.BALL_DECAY)
    dx, dy = _sample_noise(rng_state, noise_scale * w.KICK_NOISE * (1 + loss + speed_term))
    ball.ax += dx
    ball.ay += dy


@device_function
def _catch_ball(objects: np.ndarray, goalie: Record, direction: float, rng_state: Record) -> bool:
    """In HFO a catch only moves the goalie to the ball. The referee decides a capture by distance."""
    ball = objects[0]
    if not goalie.is_goalie or goalie.catch_ban:
        return False
    goalie.catch_ban = w.CATCH_BAN
    angle, distance = get_bearing(goalie, ball.x, ball.y), get_distance(goalie, ball)
    forward, lateral = distance * math.cos(angle - direction), distance * math.sin(angle - direction)
    if not (0 <= forward <= w.CATCH_LENGTH and abs(lateral) <= w.CATCH_WIDTH / 2):
        return False
    goalie.angle = wrap_angle(goalie.angle + angle)
    goalie.x += (distance - w.PLAYER_SIZE - w.BALL_SIZE) * math.cos(goalie.angle)
    goalie.y += (distance - w.PLAYER_SIZE - w.BALL_SIZE) * math.sin(goalie.angle)
    goalie.vx = goalie.vy = 0.0
    _resolve_collisions(objects, rng_state)
    return True


@device_function
def execute_command(
    objects: np.ndarray, player: Record, command: int, power: float, degrees: float, noise: float, rng_state: Record
) -> bool:
    """Execute one body command, and return whether the server counts it as executed."""
    if player.frozen or command == w.IDLE:
        return False
    ball = objects[0]
    degrees = clip(degrees, -180.0, 180.0)
    direction = math.radians(degrees)
    if command == w.DASH:
        degrees = w.DASH_STEP * w.round_to_even(degrees / w.DASH_STEP)
        power = limit_dash_power(player, power)
        player.stamina = max(0.0, player.stamina - max(power, -2 * power))
        boost = 1 + player.extra_speed * (not player.is_policy_controlled)
        acceleration = player.effort * power * get_dash_efficiency(degrees) * w.DASH_RATE * boost
        _add_acceleration(player, acceleration, player.angle + math.radians(degrees))
    elif command == w.TURN:
        error = noise * uniform(rng_state, -w.PLAYER_NOISE, w.PLAYER_NOISE)
        player.angle = wrap_angle(
            player.angle + (1 + error) * direction / (1 + w.INERTIA * get_length(player.vx, player.vy))
        )
    elif command == w.KICK:
        if get_distance(player, ball) > w.REACH:
            return False
        power, loss = clip(power, 0.0, 100.0), get_kick_loss(player, ball)
        _kick_ball(ball, power * (1 - loss), player.angle + direction, noise * power / 100, loss, rng_state)
    elif command == w.TACKLE:
        player.frozen = w.TACKLE_CYCLES
        probability = get_tackle_probability(player, ball)
        if uniform(rng_state, 0.0, 1.0) < probability:
            power = 100 * (1 - abs(degrees) / 180) * (1 - 0.5 * abs(get_bearing(player, ball.x, ball.y)) / math.pi)
            _kick_ball(ball, power, player.angle + direction, noise * 2, probability / 2, rng_state)
    else:
        return _catch_ball(objects, player, direction, rng_state)
    return True


@device_function
def _bounce_off_post(obj: Record, object_radius: float) -> None:
    """If this cycle's path intersects a post, reflect the rest of the path and the velocity at the contact point."""
    radius = w.POST_RADIUS + object_radius
    post_x = math.copysign(w.HALF_LENGTH - w.POST_RADIUS, obj.x)
    post_y = math.copysign(w.GOAL_HALF_WIDTH + w.POST_RADIUS, obj.y)
    x, y = obj.x - post_x, obj.y - post_y
    speed_sq, approach_rate = obj.vx**2 + obj.vy**2, -(x * obj.vx + y * obj.vy)
    clearance = x * x + y * y - radius**2
    if clearance < 0:  # A collision moved it into the post.
        distance = max(get_length(x, y), 1e-9)
        hit_time, normal_x, normal_y = 0.0, x / distance, y / distance
    elif approach_rate > 0 and approach_rate**2 >= speed_sq * clearance:
        hit_time = (approach_rate - math.sqrt(approach_rate**2 - speed_sq * clearance)) / speed_sq
        normal_x, normal_y = (x + hit_time * obj.vx) / radius, (y + hit_time * obj.vy) / radius
    else:
        return
    if hit_time > 1:
        return
    normal_speed = obj.vx * normal_x + obj.vy * normal_y
    obj.vx -= 2 * normal_speed * normal_x
    obj.vy -= 2 * normal_speed * normal_y
    # Offset the position, because the caller adds the entire new velocity.
    obj.x = post_x + (radius + 1e-9) * normal_x - hit_time * obj.vx
    obj.y = post_y + (radius + 1e-9) * normal_y - hit_time * obj.vy
    obj.hit_post = True


@device_function
def _get_radius(obj: Record) -> float:
    return w.PLAYER_SIZE if obj.side else w.BALL_SIZE


@device_function
def move_object(obj: Record, noise: float, rng_state: Record) -> None:
    if obj.side:
        max_acceleration, max_speed = w.PLAYER_MAX_ACCELERATION, w.PLAYER_MAX_SPEED
        noise_rate, decay = w.PLAYER_NOISE, w.PLAYER_DECAY
    else:
        max_acceleration, max_speed = w.BALL_MAX_ACCELERATION, w.BALL_MAX_SPEED
        noise_rate, decay = w.BALL_NOISE, w.BALL_DECAY
    if obj.ax or obj.ay:
        scale = min(1.0, max_acceleration / get_length(obj.ax, obj.ay))
        vx, vy = obj.vx + scale * obj.ax, obj.vy + scale * obj.ay
        scale = min(1.0, max_speed / get_length(vx, vy))
        obj.vx, obj.vy, obj.ax, obj.ay = scale * vx, scale * vy, 0.0, 0.0
    speed = get_length(obj.vx, obj.vy)
    if speed < 1e-30:  # Stop it before the squared speed underflows.
        obj.vx = obj.vy = speed = 0.0
    dx, dy = _sample_noise(rng_state, noise * noise_rate * speed)
    obj.vx += dx
    obj.vy += dy
    if abs(obj.x) > w.HALF_LENGTH - 4:
        _bounce_off_post(obj, _get_radius(obj))
    obj.x += obj.vx
    obj.y += obj.vy
    obj.vx *= decay
    obj.vy *= decay


@device_function
def _separate_pair(a: Record, b: Record, rng_state: Record) -> None:
    """Accumulate the positions at which two overlapping objects would just touch, symmetric about their midpoint."""
    half_distance = (_get_radius(a) + _get_radius(b)) / 2 + 1e-10
    direction = math.atan2(a.y - b.y, a.x - b.x) if get_distance(a, b) > 1e-9 else uniform(rng_state, -math.pi, math.pi)
    x, y = (a.x + b.x) / 2, (a.y + b.y) / 2
    dx, dy = half_distance * math.cos(direction), half_distance * math.sin(direction)
    a.resolved_x, a.resolved_y, a.overlap_count = a.resolved_x + x + dx, a.resolved_y + y + dy, a.overlap_count + 1
    b.resolved_x, b.resolved_y, b.overlap_count = b.resolved_x + x - dx, b.resolved_y + y - dy, b.overlap_count + 1
    if a.side:
        a.hit_player = b.hit_player = True
    else:
        a.hit_ball = b.hit_ball = True


@device_function
def _resolve_collisions(objects: np.ndarray, rng_state: Record) -> None:
    """Separate overlapping objects in up to ten iterations. Each one rebounds at a tenth of its speed."""
    hit_mask = 0
    for _ in range(10):
        overlap_mask = 0
        for i in range(len(objects)):
            for j in range(i + 1, len(objects)):
                a, b = objects[i], objects[j]
                if (a.x - b.x) ** 2 + (a.y - b.y) ** 2 < (_get_radius(a) + _get_radius(b)) ** 2:
                    _separate_pair(a, b, rng_state)
                    overlap_mask |= 1 << i | 1 << j
        if not overlap_mask:
            break
        for i in range(len(objects)):
            obj = objects[i]
            if obj.overlap_count:
                obj.x, obj.y = obj.resolved_x / obj.overlap_count, obj.resolved_y / obj.overlap_count
                obj.resolved_x, obj.resolved_y, obj.overlap_count = 0.0, 0.0, 0
                if not hit_mask >> i & 1:
                    obj.vx, obj.vy = -0.1 * obj.vx, -0.1 * obj.vy
        hit_mask |= overlap_mask


@device_function
def _recover_stamina(player: Record) -> None:
    if player.stamina <= 0.3 * w.STAMINA_MAX:
        player.recovery = max(0.5, player.recovery - 0.002)
        player.effort = max(0.6, player.effort - 0.005)
    elif player.stamina >= 0.6 * w.STAMINA_MAX:
        player.effort = min(1.0, player.effort + 0.01)
    gain = min(player.recovery * w.STAMINA_GAIN, w.STAMINA_MAX - player.stamina, player.capacity)
    player.stamina += gain
    player.capacity -= gain
    player.frozen = max(0, player.frozen - 1)
    player.catch_ban = max(0, player.catch_ban - 1)


@device_function
def advance_cycle(objects: np.ndarray, noise: float, rng_state: Record) -> None:
    """Advance the match by one cycle, after its commands have been executed."""
    for i in range(len(objects)):
        obj = objects[i]
        obj.hit_ball = obj.hit_player = obj.hit_post = False
        move_object(obj, noise, rng_state)
        if i:
            _recover_stamina(obj)
    _resolve_collisions(objects, rng_state)
