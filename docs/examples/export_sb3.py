"""Export a saved PPO or RecurrentPPO model: `python export_sb3.py model.zip agent.onnx [vecnormalize.pkl]`.

Loading Stable-Baselines3's files unpickles them, so use this only on files that you trust.
"""

import pickle
import sys
import zipfile
from pathlib import Path

from stable_baselines3 import PPO

from matchfit_train import export_sb3

model_path, onnx_path, *statistics_paths = map(Path, sys.argv[1:])
with zipfile.ZipFile(model_path if model_path.is_file() else f"{model_path}.zip") as archive:
    is_recurrent = b"sb3_contrib.common.recurrent" in archive.read("data")
if is_recurrent:
    from sb3_contrib import RecurrentPPO

model = (RecurrentPPO if is_recurrent else PPO).load(model_path, device="cpu")
export_sb3(model, onnx_path, env=pickle.loads(statistics_paths[0].read_bytes()) if statistics_paths else None)
