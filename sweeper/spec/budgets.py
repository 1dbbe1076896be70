"""Works out the steps that `train.flops` pays for before a sweep starts, where that is quick."""

from trainers import CPU, Config, DatasetInfo, Datasets, OptionError, numerics, summary_of, with_allowances

# Measuring may take a pass over the data. If that has more multiplications than this, the workers measure.
_LARGEST_PASS = 2 * 10**11


def with_counted_steps(config: Config, info: DatasetInfo, seed: int, datasets: Datasets) -> Config:
    """Measures the steps that `train.flops` pays for, unless that needs a download, encoding or much time."""
    if not (config.train.has_budget and datasets.is_at_hand(config.benchmark)) or config.encoding(info):
        return config
    if config.network(info).multiplications * sum(info.class_sizes) > _LARGEST_PASS:
        return config
    dataset = datasets.load(config.benchmark)
    try:
        with numerics(CPU):
            return with_allowances(config, seed, dataset, CPU)
    except OptionError:
        raise
    except Exception as error:  # a user's method can raise anything
        problem = f"{config.method_name} fails in the trial that measures its cost: {summary_of(error)}"
        raise OptionError("train.flops", problem) from error
