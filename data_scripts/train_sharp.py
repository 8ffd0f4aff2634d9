"""Train GHOST and AmazingFT at 128 px, stage by stage.

    python data_scripts/train_sharp.py DATA RUNS ghost|amazingft [STAGE]

DATA is the output of `expert_data.py`. Each stage trains into a folder of RUNS, resuming if it is there, and starts
from the weights of the stage before. With STAGE, only that one is run.
"""

import sys
from importlib import import_module
from pathlib import Path

from shipped_faces import crowd

SHARED = {"size": 128, "critic": 24, "critic_shift": True}
GHOST = SHARED | {"width": 12, "widest": 128, "blocks": 2, "same": 0.7, "attribute": 0, "perceptual": 10, "hue": 150}
GHOST |= {"identity": 15, "late_identity": 15, "eye_heatmaps": 0}
AMAZINGFT = SHARED | {"grid": 32, "width": 20, "correspondence": 4, "identity": 0.35, "eye_gaze": 0.03}
# Until the faces have a shape, a discriminator would cost more steps than it is worth.
EARLY = {"adversarial": 0, "warp": 0.05, "final_rate": 0.1}
STAGES = {
    "ghost": [
        GHOST | EARLY | {"steps": 2700, "decay_steps": 8000, "rate": 2e-3, "second_stage": 2000},
        GHOST | EARLY | {"steps": 5300, "rate": 1.5e-3, "second_stage": 0},
    ],
    "amazingft": [
        AMAZINGFT | EARLY | {"steps": 5000, "rate": 1.5e-3},
    ],
}

if __name__ == "__main__":
    data, runs, name, *only = sys.argv[1:]
    for stage, settings in enumerate(STAGES[name], 1):
        if not only or str(stage) in only:
            init = str(Path(runs, f"{name}-{stage - 1}")) if stage > 1 else ""
            settings = {
                "decay_steps": settings["steps"],
                "seed": stage - 1,
                "init": init,
                "save_seconds": 60,
            } | settings
            import_module(f"minifs.methods.{name}").train(Path(runs, f"{name}-{stage}"), crowd(Path(data)), **settings)
