"""Small copies of public data sets, with the folders, file names and formats of their downloads."""

import io
import json
from functools import cache

import numpy as np
from PIL import Image
from scipy.io import savemat

from tests.support.archives import tar_bytes

# By class number. Stanford Dogs' first 60 are Old, and so are CUB's 1, 6 and 10.
BREEDS = {
    1: "n02085620-Chihuahua",
    15: "n02089078-black-and-tan_coonhound",
    41: "n02096051-Airedale",
    61: "n02100583-vizsla",
    120: "n02116738-African_hunting_dog",
}
BIRDS = {
    1: "001.Black_footed_Albatross",
    2: "002.Laysan_Albatross",
    6: "006.Least_Auklet",
    9: "009.Brewer_Blackbird",
    17: "017.Cardinal",
}
COCO_CATEGORIES = {1: "person", 18: "dog", 58: "hot dog", 90: "toothbrush"}


@cache
def jpeg(colour, seed=0):
    """A flat colour that depends on the number `colour`, with a little noise."""
    pixels = np.random.default_rng(colour).integers(20, 235, 3)
    pixels = pixels + np.random.default_rng(seed).integers(-20, 20, (16, 16, 3))
    Image.fromarray(pixels.astype(np.uint8)).save(buffer := io.BytesIO(), "JPEG")
    return buffer.getvalue()


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def lines(rows):
    return "".join(f"{row}\n" for row in rows)


def mat(**variables):
    savemat(buffer := io.BytesIO(), variables)
    return buffer.getvalue()


def cells(texts):
    return np.array(texts, dtype=object).reshape(-1, 1)


def imagenet(root, synsets, train=2, val=1, labels="devkit"):
    """Validation image n, from 1, has the class `synsets[(n - 1) % len(synsets)]`."""
    images = "ILSVRC/Data/CLS-LOC/" if labels == "kaggle" else ""
    files = {
        f"{images}train/{synset}/{synset}_{9 + number}.JPEG": jpeg(index, number)
        for index, synset in enumerate(synsets)
        for number in range(train)
    }
    classes = list(range(len(synsets))) * val
    names = [f"ILSVRC2012_val_{number + 1:08d}" for number in range(len(classes))]
    for name, index in zip(names, classes, strict=True):
        folder = f"{synsets[index]}/" if labels == "folders" else ""
        files[f"{images}val/{folder}{name}.JPEG"] = jpeg(index, 99)
    if labels == "kaggle":
        rows = (f"{it},{synsets[c]} 1 2 30 40 " for it, c in zip(names, classes, strict=True))
        files["LOC_val_solution.csv"] = lines(["ImageId,PredictionString", *rows])
    elif labels != "folders":  # The devkit numbers its classes in another order.
        rows = [(n, synset, "words", "gloss", 0) for n, synset in enumerate(synsets[::-1], 1)]
        rows.append((len(rows) + 1, "n00001740", "entity", "gloss", 2))
        fields = [
            (it, object) for it in ("ILSVRC2012_ID", "WNID", "words", "gloss", "num_children")
        ]
        data = "ILSVRC2012_devkit_t12/data/"
        devkit = {
            f"{data}meta.mat": mat(synsets=np.array(rows, fields).reshape(-1, 1)),
            f"{data}ILSVRC2012_validation_ground_truth.txt": lines(
                len(synsets) - index for index in classes
            ).encode(),
        }
        packed = {"ILSVRC2012_devkit_t12.tar.gz": tar_bytes(devkit, "w:gz")}
        files |= packed if labels == "tar" else devkit
    return write(root, files)


def stanford_dogs(root):
    """Each breed has the training images 40, 30, 20 and 10, in that order, and the test image 5."""
    files = {}
    for subset, numbers in {"train": (40, 30, 20, 10), "test": (5,)}.items():
        rows = [(c, f"{it}/{it[:9]}_{n}", n) for c, it in BREEDS.items() for n in numbers]
        files |= {f"Images/{stem}.jpg": jpeg(breed, number) for breed, stem, number in rows}
        files |= {f"Annotation/{stem}": "<annotation></annotation>" for _, stem, _ in rows}
        files[f"{subset}_list.mat"] = mat(
            file_list=cells([f"{stem}.jpg" for _, stem, _ in rows]),
            annotation_list=cells([stem for _, stem, _ in rows]),
            labels=np.array([[breed] for breed, *_ in rows], np.uint8),
        )
    return write(root, files)


def cub(root):
    """Each species has the training images 4, 3, 2 and 1, in that order, and the test image 0."""
    rows = [
        (c, f"{it}/{it[4:]}_{n:04d}_7.jpg", n) for c, it in BIRDS.items() for n in range(4, -1, -1)
    ]
    files = {f"images/{path}": jpeg(species, number) for species, path, number in rows}
    columns = {
        "images.txt": [path for _, path, _ in rows],
        "image_class_labels.txt": [species for species, *_ in rows],
        "train_test_split.txt": [int(number > 0) for *_, number in rows],
        "bounding_boxes.txt": ["60.0 27.0 325.0 304.0"] * len(rows),
    }
    files |= {
        name: lines(f"{n} {it}" for n, it in enumerate(own, 1)) for name, own in columns.items()
    }
    files["classes.txt"] = lines(f"{number} {name}" for number, name in BIRDS.items())
    return write(root, files | {"README": "CUB-200-2011", "parts/parts.txt": "1 back\n"})


def coco(root, images="{}/", annotations="annotations/"):
    """Each subset has the same objects: a person and two dogs, a hot dog, a dog, and none."""
    files = {f"{images.format('test2017')}000000000001.jpg": jpeg(0)}
    for subset, first in {"train2017": 9, "val2017": 139}.items():
        listed = [{"id": n, "file_name": f"{n:012d}.jpg"} for n in range(first, first + 4)]
        files |= {images.format(subset) + it["file_name"]: jpeg(it["id"]) for it in listed}
        shape = {"segmentation": [[1, 1, 5, 1, 5, 5]], "bbox": [1, 1, 4, 4], "iscrowd": 0}
        objects = [
            {"id": number, "image_id": first + image, "category_id": category, **shape}
            for number, (image, category) in enumerate([(0, 18), (2, 18), (0, 1), (1, 58), (0, 18)])
        ]
        captions = [
            {"id": 9 - n, "image_id": first + n % 4, "caption": f"Caption {n}. \n"}
            for n in range(8)
        ]
        categories = [
            {"id": n, "name": it, "supercategory": "x"} for n, it in COCO_CATEGORIES.items()
        ]
        common = {"info": {}, "licenses": [], "images": listed}
        instances = common | {"annotations": objects, "categories": categories}
        files[f"{annotations}instances_{subset}.json"] = json.dumps(instances)
        files[f"{annotations}captions_{subset}.json"] = json.dumps(
            common | {"annotations": captions}
        )
    return write(root, files)


def open_images(root):
    """Image 1 has two labels, 2 only an absent one, 3 none, and 4 is not downloaded."""
    labels = [(1, "0bt9lr", 1), (1, "01yrx", 0), (1, "0abc", 1.0), (2, "01yrx", 0), (4, "01yrx", 1)]
    rows = (f"{image:016x},verification,/m/{label},{sure}" for image, label, sure in labels)
    names = ["LabelName,DisplayName", "/m/0bt9lr,Dog", "/m/01yrx,Cat", '/m/0abc,"Sofa, small"']
    files = {
        "test-annotations-human-imagelabels.csv": lines(
            ["ImageID,Source,LabelName,Confidence", *rows]
        ),
        "oidv6-class-descriptions.csv": lines(names),
    }
    return write(root, files | {f"test/{image:016x}.jpg": jpeg(image) for image in (1, 2, 3)})


def hitag(root):
    """HiTag's `datasets` folder, for the tree `being > dog, person` and `hot dog`."""

    def node(index, level, *children):
        return {"cate_index": index, "level": level, "children": children}

    trees = {
        f"/data/openimages_common_214/imgs/test/{0:016x}": node(0, 0, node(2, 1), node(1, 1)),
        f"datasets/imgs/test/{1:016x}": node(-1, 0, node(0, 0, node(1, 1)), node(3, 0)),
        f"test/{2:016x}": node(-1, 0),
    }
    stem = "hier_openimage_common/hier_openimage_common"
    images = [f"ILSVRC2012_val_{number:08d}.JPEG" for number in range(1, 4)]
    rows = [images[0], f"{images[1]},ski,sunglasses,sunglasses", f"{images[2]},kite (bird)"]
    files = {
        f"{stem}_tree_annots.json": json.dumps(trees),
        f"{stem}_taglist.txt": "being\ndog\nperson\nhot dog",
        "imagenet_multi/imagenet_multi_1000_annots_cate_name.txt": lines(rows),
        "imagenet_multi_1000/imagenet_multi_1000_taglist.txt": "kite (bird)\nski\nsunglasses",
    }
    files |= {f"hier_openimage_common/imgs/test/{n:016x}.jpg": jpeg(n) for n in range(4)}
    files |= {f"imagenet_multi/imgs/{it}": jpeg(n) for n, it in enumerate(images)}
    return write(root, files)


def ram(root):
    """RAM's `datasets` folder. Each benchmark lists three of its four images."""
    tag_lists = {"common_214": ["dog", "pet", "teddy"], "rare_200": ["Ale", "Close-up", "Soba"]}
    files = {}
    for name, (first, second, third) in tag_lists.items():
        stem = f"openimages_{name}/openimages_{name}"
        rows = enumerate([f"{second},{first}", third, first])
        files[f"{stem}_ram_annots.txt"] = lines(f"test/{n:016x},{tags}" for n, tags in rows)
        files[f"{stem}_ram_taglist.txt"] = lines([first, second, third])
        files[f"{stem}_tag2text_idannots.txt"] = lines([f"test/{0:016x},3191"])
        files[f"{stem}_tag2text_tagidlist.txt"] = lines([3191])
        files |= {f"openimages_{name}/imgs/test/{n:016x}.jpg": jpeg(n) for n in range(4)}
    images = [f"ILSVRC2012_val_{number:08d}.JPEG" for number in range(1, 5)]
    stem = "imagenet_multi/imagenet_multi_1000"
    files[f"{stem}_annots.txt"] = lines([f"{images[0]},0", images[1], f"{images[2]},2 3 1"])
    files[f"{stem}_taglist.txt"] = "tench\nbaluster / handrail\nsunglasses\nsunglasses"
    return write(
        root, files | {f"imagenet_multi/imgs/{it}": jpeg(n) for n, it in enumerate(images)}
    )
