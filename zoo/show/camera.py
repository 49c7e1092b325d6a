"""Keeps the robots of Gymnasium and of DeepMind Control in view.

Their default cameras stand still, so a good policy leaves the picture in seconds.
"""

from typing import Any

from zoo.envs.description import EnvDescription

CAMERA_SETTINGS = {"camera_id", "camera_name", "default_camera_config"}


def follow_the_robot(env: Any, description: EnvDescription) -> None:
    """Use the model's camera "track", unless the user chose one or a wrapper may observe it."""
    is_left_to_zoo = not (description.wrappers or CAMERA_SETTINGS & description.settings.keys())
    module = type(env.unwrapped).__module__
    is_deepminds = module == "shimmy.dm_control_compatibility"  # whose first camera tracks
    if is_deepminds and is_left_to_zoo and env.unwrapped.physics.model.ncam:
        env.unwrapped.render_kwargs = {"camera_id": 0} | env.unwrapped.render_kwargs
    is_robot = module.startswith("gymnasium.envs.mujoco")
    if is_robot and is_left_to_zoo and len(description.observation_space.shape or ()) == 1:
        model = env.unwrapped.model
        for index in range(model.ncam):
            if model.camera(index).name == "track":
                env.unwrapped.mujoco_renderer.camera_id = index
