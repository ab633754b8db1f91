"""pipefit predict"""

import json
from typing import TYPE_CHECKING

import click

from pipefit.cli._options import json_option, min_score_option

if TYPE_CHECKING:
    from pipefit.serving.wire import Found

_MOST_AT_ONCE = 4  # A large photo can take hundreds of megabytes to decode.


@click.command()
@click.argument("model_dir")
@click.argument("images", metavar="IMAGE...", nargs=-1, required=True)
@json_option
@min_score_option
@click.option("--draw", metavar="DIR", help="Also write each image, with its boxes drawn, into this folder.")
def command(model_dir: str, images: tuple[str, ...], as_json: bool, min_score: float, draw: str | None) -> None:
    """Find objects in images with a pushed model.

    MODEL_DIR is one version, or the serving folder, whose newest version is then used. Boxes are xmin, ymin, xmax
    and ymax, in pixels of the image as a viewer shows it.
    """
    from concurrent.futures import ThreadPoolExecutor

    from pipefit.errors import UserError, needing_extra
    from pipefit.serving.drawing import drawing_paths, save_drawing
    from pipefit.serving.limits import cpu_limit
    from pipefit.serving.loading import find_model, load_quietly
    from pipefit.serving.photos import photo_file
    from pipefit.serving.wire import Result, in_pixels
    from pipefit.serving.wire import as_json as result_as_json

    with needing_extra("serve"):
        predictor, results = load_quietly(find_model(model_dir)), []
    drawings = drawing_paths(images, draw) if draw else {}

    def look_at(path: str) -> Result | str:
        try:
            with photo_file(path) as encoded:
                result = predictor.predict_photo(encoded)
        except UserError as error:  # One bad file does not cost the others their results.
            return str(error)
        if draw:
            canvas, _ = predictor.decode_image(encoded, result.size)
            save_drawing(canvas, in_pixels(result, min_score), drawings[path])
        return result

    pool = ThreadPoolExecutor(min(cpu_limit(), _MOST_AT_ONCE))
    try:
        for path, result in zip(images, pool.map(look_at, images), strict=True):
            if isinstance(result, str):
                click.echo(result, err=True)
                continue
            drawing = {"drawing": str(drawings[path])} if draw else {}
            results.append({"image": path, **result_as_json(result, min_score), **drawing})
            if not as_json:
                _print(path, in_pixels(result, min_score), min_score, **drawing)
    finally:
        pool.shutdown(cancel_futures=True)
    if as_json:
        click.echo(json.dumps(results, indent=2))
    if len(results) < len(images):
        raise SystemExit(1)


def _print(path: str, found: "list[Found]", min_score: float, drawing: str = "") -> None:
    count = f"{len(found)} object{'' if len(found) == 1 else 's'} with a score of {min_score:g} or more"
    click.echo(f"{click.format_filename(path)}: {count}" + (f", drawn in {drawing}" if drawing else ""))
    width = max((len(each.class_name) for each in found), default=0)
    for name, score, box in found:
        click.echo(f"  {name:<{width}}  {score:.2f}  {' '.join(f'{edge:5.0f}' for edge in box)}")
