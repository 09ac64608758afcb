"""Filling UNKAD+'s class memory."""

import numpy as np
import torch

from mmunkad.engine.loader import ImageLoader
from mmunkad.engine.sharing import gathered
from mmunkad.evaluation.truth import Truth
from mmunkad.structures.records import ImageSet


@torch.no_grad()
def fill_class_memory(loader: ImageLoader, images: ImageSet) -> None:
    """Store the embeddings of a seeded choice of each class's boxes in `images`."""
    model, examples = loader.model, loader.model.roi_head.memory.examples
    truth, random = Truth.of(images), np.random.RandomState(0)
    places = np.full(len(truth.labels), -1)  # where in the memory each box goes, if anywhere
    for label in range(images.num_known):
        chosen = random.permutation(np.flatnonzero((truth.labels == label) & ~truth.crowd))[: examples.shape[1]]
        places[chosen] = label * examples.shape[1] + np.arange(len(chosen))
    starts, own = np.searchsorted(truth.images, np.arange(len(images.images) + 1)), []
    needed = np.unique(truth.images[places >= 0]).tolist()
    for index, (inputs, (view,)) in loader.batches(loader.dataset(images), "class memory", needed):
        rows = starts[index] + np.flatnonzero(places[starts[index] : starts[index + 1]] >= 0)
        boxes = torch.tensor(view.to_input(truth.boxes[rows]), device=model.device)
        embeddings = model.roi_head.bbox_roi_extractor.embeddings(model.extract_feat(inputs), boxes[None])[0]
        own.append((places[rows], embeddings.cpu().numpy()))
    examples.zero_()
    for rows, embeddings in gathered(own):
        examples.flatten(0, 1)[rows] = torch.from_numpy(embeddings).to(examples)
