"""What a conversion can say about a data set, beyond the checks that every record gets."""

from functools import partial

from pipefit.records.findings import Kind

_fatal = partial(Kind, fatal=True)

UNREADABLE = _fatal("Files that cannot be read", "Correct or remove them.")
OUTSIDE = _fatal(
    "Boxes outside their image",
    "The edges above are fractions of its size. Correct the boxes, or check that this is the image that was labelled.",
)
NO_CLASS = _fatal("Objects with no class name", "Give each a class, or remove it.")
CONFLICT = _fatal("Images with two different annotations", "Keep one annotation for each image.")
MOST_IMAGES_MISSING = _fatal(
    "Annotations whose image is missing",
    "Give the folder that holds both the images and the annotations, or the one JSON file whose images you have.",
)
SIZE_UNKNOWN = _fatal(
    "Annotations that state another size than their image has",
    "Run `pipefit convert` with `--size stated` if the images were resized after labelling, or `--size actual` if "
    "the boxes fit the images as they are. Images that were cropped or turned need new labels.",
)

IMAGE_MISSING = Kind("Annotations whose image is missing", "They were left out.")
NOT_LABELLED = Kind("Images with no annotation", "They were left out: unlabelled does not mean empty.")
BACKGROUND = Kind("Images with no label file", "They were kept as having no objects, as Ultralytics does.")
TINY = Kind("Boxes under one pixel", "This format gives edges in pixels, not in fractions of the image.")
REPEATED = Kind("Annotations that repeat another", "Each image was written once.")
ORPHAN_BOXES = Kind("Boxes of images that the file does not list", "They were left out.")
NO_BOXES = Kind("COCO files with no boxes", "Their images were left out: unlabelled does not mean empty.")
POLYGON = Kind("Polygons", "The box around each was taken.")
UNNAMED_CLASSES = Kind("Labels with no data.yaml, classes.txt or .names file", "Classes are named class_0 and so on.")
OTHER_FORMAT = Kind("Annotations in another format", "They were not used; choose with --format.")
LOOK_ALIKE = Kind(
    "Classes that differ only by case or spaces",
    "They were kept apart; `pipefit convert --rename OLD=NEW` merges them.",
)
PADDED = Kind("Class names written both with and without spaces around them", "The spaces were removed.")

SCALED = Kind("Images resized after labelling", "Their boxes were scaled with them.")
SIZE_IGNORED = Kind("Annotations that state the wrong size", "The image's own size was used.")

NO_SPLIT_PATH = Kind("Split paths that hold no images", "Lists and folder names were used for these splits.")
NOT_IN_FOLDER = Kind("Names in split lists that match no image", "They were passed over.")
IN_TWO_SPLITS = Kind("Images in two splits", "Each was kept in the held-out split only.")
SAME_SPLITS = Kind("Training images that are also held out", "As they all are, the data was written with no split.")
VAL_IS_TRAIN = Kind("Training images that are also validation images", "As they all are, they were kept for training.")
UNSPLIT_TO_TRAIN = Kind("Labelled images in no split", "They were put into the training split.")
UNSPLIT_LEFT_OUT = Kind("Labelled images in no split", "They were left out; add them to a split to use them.")
