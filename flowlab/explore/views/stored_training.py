"""A training run from a file."""

import numpy as np

import flowlab as fl
from flowlab.explore.views.drawing import BLACK, BLUE, View, axes, bundle, is_wide, points, warn
from flowlab.explore.views.stored_run import model_in_words

MOST_CHAINS = 24


def stored_training(path: str) -> View:
    run = fl.load(path)
    settings, loss = run.summary(), run.loss.reshape(len(run.step), -1)[:, :MOST_CHAINS]
    if len(run) > MOST_CHAINS:
        warn(f"The first {MOST_CHAINS} of {len(run):,} chains are drawn.")
    plot = axes("The loss of each chain", "examples", "loss L", "y" * is_wide(loss))
    last_step, last_loss = (np.ravel(values)[:MOST_CHAINS] for values in (run.end.step, run.end.loss))
    # A chain can end between two of the steps that were kept.
    steps = np.minimum(run.step[:, None], last_step)
    bundle(plot, "chains", steps, np.where(steps == last_step, last_loss, loss), BLUE)
    points(plot, "end", last_step, last_loss, BLACK, "square")
    sentence = (
        f"It holds on-line learning by the rule {run.rule} on {model_in_words(run.model)}, with the "
        f"gain {settings['gain']}, "
        f"the noise {settings['noise']:g} and the seed {run.seed}, for up to {run.steps:,} steps."
    )
    return View([sentence, run.end.message], [plot])
