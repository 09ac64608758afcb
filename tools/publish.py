"""Put finished runs in the zoo, and write the model cards and `model-index.yml` from the runs' records.

    publish.py RUN_DIR ...     after `mmunkad train --voc-coco DIR` has trained and scored each
    publish.py                 only write the cards again

A zoo file holds the trained parts, the stage's record, and the run's figures and timings. The large matrices are
stored in bf16. They are cast to it before any arithmetic, so in bf16 the zoo model equals the run's.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Template
from safetensors import safe_open

import mmunkad.register  # noqa: F401

# isort: split
from safetensors.torch import load_file, save_file

from mmunkad.apis.paths import config_path
from mmunkad.checkpoints.model_file import ZOO_DIGESTS, load_model, read_record, stored_record, weights_digest
from mmunkad.checkpoints.run_directory import RunDirectory
from mmunkad.checkpoints.zoo import WEIGHTS
from mmunkad.cli.main import plain_errors
from mmunkad.errors import UserError
from mmunkad.recipes import CONFIGS, recipes, shipped_configs

ROOT = Path(__file__).resolve().parents[1]


def export(run_dir: Path) -> None:
    weights, record = load_model((run := RunDirectory(run_dir)).final_model())
    metrics, config = json.loads((run_dir / "metrics.json").read_text()), json.loads(record.config)
    if metrics["model_key"] != record.key or metrics["rule"] != config["model"]["test_cfg"]["rcnn"]["rule"]:
        raise UserError(f"{run_dir}/metrics.json: is not of this model with its own rule; test it again")
    config["work_dir"] = f"work_dirs/{record.recipe}"
    config["data"]["voc_coco"] = "data"
    record = replace(record, config=json.dumps(config))
    stages = [read_record(run.model(stage)).facts for stage in run.finished_stages()]
    trained = {key: value for key, value in weights.items() if not key.startswith("backbone.")}
    trained = {key: value.bfloat16() if value.numel() > 100_000 else value for key, value in trained.items()}
    metadata = {"mmunkad": stored_record(record), "run": {"stages": stages, **metrics}}
    save_file(trained, WEIGHTS / f"{record.recipe}.safetensors", {k: json.dumps(v) for k, v in metadata.items()})


def shipped_run(recipe: str) -> dict[str, Any] | None:
    path = WEIGHTS / f"{recipe}.safetensors"
    if not path.exists():
        return None
    with safe_open(path, "pt") as file:
        run = json.loads(file.metadata()["run"])
    record = read_record(path)
    config = json.loads(record.config)
    older = f"stage1_{recipe}_format_1" in shipped_configs() and "sizing" not in config
    return run | {
        "megabytes": path.stat().st_size / 1e6,
        "known": record.known,
        "recipe": f"{recipe}_format_1" if older else recipe,
        "looks_closer": "closer_look" in config,
    }


def documents() -> dict[Path, str]:
    template = Template(
        (ROOT / "tools/model_card.md.jinja").read_text("utf-8"), trim_blocks=True, keep_trailing_newline=True
    )
    texts, models = {}, []
    for recipe in recipes():
        run = shipped_run(recipe)
        texts[ROOT / f"model_cards/{recipe}.md"] = template.render(recipe=recipe, run=run)
        config = Path(config_path(f"zoo_{recipe}" if run else f"stage4_{recipe}")).relative_to(CONFIGS)
        model: dict[str, Any] = {
            "Name": recipe,
            "Config": f"configs/{config.as_posix()}",
            "README": f"model_cards/{recipe}.md",
        }
        if run:
            model["Weights"] = (
                "mmunkad/weights/"  # mim takes a file name here for a URL; for a folder, it fetches nothing
            )
            model["Results"] = [
                {
                    "Task": "Open-Set Object Detection",
                    "Dataset": result["image_set"],
                    "Metrics": {
                        key: round(result[key], 2) for key in ("mAP", "U_F1", "U_AP") if result[key] is not None
                    },
                }
                for result in run["results"]
            ]
        models.append(model | {"In Collection": "UNKAD", "Metadata": {"Training Data": "VOC 2007"}})
    index = {"Collections": [{"Name": "UNKAD", "README": "README.md"}], "Models": models}
    digests = json.loads(ZOO_DIGESTS.read_bytes())  # those of earlier releases stay
    digests |= {
        read_record(path).key: weights_digest(load_file(path)) for path in sorted(WEIGHTS.glob("*.safetensors"))
    }
    return texts | {
        ROOT / "mmunkad/weights" / ZOO_DIGESTS.name: json.dumps(digests, indent=1) + "\n",
        ROOT / "model-index.yml": "# Written by tools/publish.py.\n" + yaml.safe_dump(index, sort_keys=False),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="*", type=Path, metavar="RUN_DIR")
    with plain_errors():
        for run_dir in parser.parse_args().runs:
            export(run_dir)
        for path, text in documents().items():
            path.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
