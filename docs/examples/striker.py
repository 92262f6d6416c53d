"""An agent in the words of upstream's Python interface: it runs to the ball, dribbles, and shoots from 15 m."""

import argparse

import hfo

KICKABLE, GOAL_DISTANCE = 5, 6  # among the high-level features

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--port", type=int, default=6000)

env = hfo.HFOEnvironment()
env.connectToServer(hfo.HIGH_LEVEL_FEATURE_SET, server_port=parser.parse_args().port)
status = hfo.IN_GAME
while status != hfo.SERVER_DOWN:
    state = env.getState()
    on_the_ball = hfo.SHOOT if state[GOAL_DISTANCE] < -0.65 else hfo.DRIBBLE
    env.act(on_the_ball if state[KICKABLE] > 0 else hfo.MOVE)
    status = env.step()
