"""`mmunkad discover`: the objects that a data set's labels missed."""

import argparse
from pathlib import Path

from mmunkad.apis.zoo import DEFAULT_RECIPE
from mmunkad.cli.options import add_model_options, import_custom
from mmunkad.datasets.classes import hide_unknown, parse_known
from mmunkad.datasets.task import load_image_set
from mmunkad.errors import UserError

RESULTS = "discovered.json"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a COCO JSON file, a VOC folder, a YOLO data.yaml, or an export")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help=f"for gallery.html and {RESULTS}")
    parser.add_argument("--model", default=DEFAULT_RECIPE, help="a zoo name, or an unkad_plus run or checkpoint")
    parser.add_argument("--known", metavar="A,B,...", help="take the boxes of all other classes as never drawn")
    parser.add_argument("--split", default="all", help="look at this split alone")
    parser.add_argument("--false-alarms", type=float, metavar="X", help="as for detect: more finds more")
    add_model_options(parser)


def run(args: argparse.Namespace) -> None:
    data, out = Path(args.path).resolve(), args.out.resolve()
    if out.is_relative_to(data) or out / RESULTS == data:
        raise UserError(f"{args.out}: the results would become part of {args.path}; give an --out outside it")
    images = hide_unknown(load_image_set([args.path], args.known and parse_known(args.known), args.split))
    import_custom(args.custom_imports)
    from mmengine.registry import init_default_scope

    from mmunkad.apis.inferencer import OpenSetDetector
    from mmunkad.engine.discovery import discover
    from mmunkad.engine.passes import Feeder
    from mmunkad.visualization.gallery import write_gallery

    init_default_scope("mmdet")
    detector = OpenSetDetector(args.model, None, args.false_alarms, args.device, "fp32" if args.fp32 else "auto")
    if detector.cfg.recipe.method != "UNKAD+":
        raise UserError(f"{args.model}: discover needs a model of the unkad_plus recipe")
    found = discover(Feeder(detector.model, detector.cfg), list(detector.known), images)
    found.write_coco(out / RESULTS)
    write_gallery(found, out / "gallery.html")
    missed = int((found.boxes.labels < images.num_known).sum())
    print(
        f"{missed} likely missed boxes and {len(found.boxes) - missed} unknown objects; see {args.out / 'gallery.html'}"
    )
