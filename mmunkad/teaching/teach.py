"""From a model and some examples to the taught model. docs/teach.md describes the method."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mmunkad.cache.digests import digest, image_set_digest
from mmunkad.checkpoints.loading import LoadedModel
from mmunkad.checkpoints.model_file import FORMAT, ModelRecord
from mmunkad.engine.loader import ImageLoader
from mmunkad.engine.warm_start import classes_seen
from mmunkad.errors import UserError
from mmunkad.structures.records import ImageSet
from mmunkad.teaching.classifier import Fit, fit_classifier
from mmunkad.teaching.estimate import lesson_of
from mmunkad.teaching.examples import with_model_classes
from mmunkad.teaching.lesson import Lesson
from mmunkad.teaching.samples import Rows, Samples, by_turns, take_samples
from mmunkad.teaching.tuning import steps_for, tune_locator

TUNED_ON, STORED = (40, 200), (10, 60)  # the locator's images: of each class, and in all
STEPS_AN_IMAGE = 8  # steps of tuning that take about as long as reading one image


class Taught(NamedTuple):
    weights: dict[str, Tensor]
    record: ModelRecord
    samples: dict[str, Any]
    lesson: Lesson


def teach(loaded: LoadedModel, examples: ImageSet, progress: Callable[[int, int], None] | None = None) -> Taught:
    """The result is the same every time. `progress` is called with how much is done, and of how much."""
    if loaded.cfg.recipe.method != "UNKAD+":
        raise UserError(
            f"{loaded.path}: the recipe {loaded.record.recipe} cannot be taught, since it keeps no memory of its "
            "classes to tell new ones from; teach an unkad_plus model"
        )
    model, images = loaded.model, with_model_classes(examples, loaded.record.known)
    earlier = [Samples.from_stored(loaded.samples)] if loaded.samples else []
    first_image = 1 + max((int(own.rows.images.max()) for own in earlier), default=-1)
    loader = ImageLoader(model, loaded.cfg)
    dataset = loader.dataset(images)  # before the seed is set, since filling the cache draws a random number
    with torch.random.fork_rng():
        torch.manual_seed(0)
        scenes_of = by_turns([image.labels[~image.crowd] for image in images.images], *TUNED_ON)
        steps = 2 * steps_for(len(scenes_of) + sum(len(own.scenes) for own in earlier))
        total, count = STEPS_AN_IMAGE * len(images.images) + steps, 0

        def done(steps: int = 1) -> None:
            nonlocal count
            count += steps
            if progress:
                progress(count, total)

        samples, trials = take_samples(loader, dataset, first_image, scenes_of, lambda: done(STEPS_AN_IMAGE))
        rows = Rows.joined([own.rows for own in (*earlier, samples)]).thinned()
        scenes = [scene for own in (*earlier, samples) for scene in own.scenes]
        fit = fit_classifier(rows, model.roi_head.memory and model.roi_head.memory.examples)
        locator = tune_locator(model, scenes, done)
        kept = Samples(rows, [scenes[index] for index in by_turns([scene.labels for scene in scenes], *STORED)])

    weights = _with_more_classes(model.state_dict(), images.num_known - len(loaded.record.known))
    weights |= locator.state_dict(prefix="locator.")
    weights |= {"classifier.centres": fit.rows.embeddings, "classifier.weights": fit.weights / fit.usual_scores}
    lesson = lesson_of(fit, trials, images, len(loaded.record.known))
    return Taught(weights, _record(loaded.record, images, fit, lesson), kept.stored(), lesson)


def _with_more_classes(weights: Mapping[str, Tensor], count: int) -> dict[str, Tensor]:
    offsets = {key: value for key, value in weights.items() if key.endswith(".class_offsets")}
    return {**weights, **{key: torch.cat([value, value.new_zeros(count)]) for key, value in offsets.items()}}


def _record(before: ModelRecord, images: ImageSet, fit: Fit, lesson: Lesson) -> ModelRecord:
    config, known = json.loads(before.config), list(images.known)
    config["model"] |= {"type": "TaughtFasterRCNN", "taught_labels": fit.taught.tolist(), "centres": len(fit.weights)}
    config["data"] |= {"known": known}
    facts = before.facts | {"classes_seen": sorted({*classes_seen(before), *known})}
    facts["lessons"] = [*before.facts.get("lessons", ()), [own._asdict() for own in lesson.classes]]
    key = digest(before.key, image_set_digest(images))
    return replace(before, known=known, key=key, config=json.dumps(config), facts=facts, format=FORMAT)
