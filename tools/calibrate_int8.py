"""Write the int8 calibrations of the default image models, from scikit-image's sample photos."""

from importlib.resources import files

import torch

from lightning_app.data.images import Sample
from lightning_app.embedding.hub import DEFAULT_SELF_SUPERVISED, DEFAULT_VISION_LANGUAGE, find_model
from lightning_app.embedding.preprocess import Preprocess
from lightning_app.embedding.quantised import calibration_path, write_calibration

SCENES = ["astronaut.png", "camera.png", "chelsea.png", "coffee.png", "motorcycle_left.png"]
SCENES += ["rocket.jpg"]
OTHERS = ["brick.png", "clock_motion.png", "coins.png", "color.png", "grass.png", "horse.png"]
OTHERS += ["hubble_deep_field.jpg", "ihc.png", "logo.png", "page.png", "retina.jpg"]


def main() -> None:
    folder = files("skimage") / "data"
    photos = [Sample(name, (folder / name).read_bytes()).decode() for name in SCENES + OTHERS]
    for scene in photos[: len(SCENES)]:  # Two details of each, so that scenes are the majority.
        width, height = scene.size
        photos.append(scene.crop((width // 5, 0, width * 3 // 4, height * 3 // 5)))
        photos.append(scene.crop((width // 3, height // 3, width, height)))
    for model in map(find_model, (DEFAULT_VISION_LANGUAGE, DEFAULT_SELF_SUPERVISED)):
        write_calibration(model, torch.stack(list(map(Preprocess(model), photos))))
        print(calibration_path(model))


if __name__ == "__main__":
    main()
