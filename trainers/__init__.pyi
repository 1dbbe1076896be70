# All that `sweeper` may use of this package. Users' methods are written with `trainers.methods`.
from . import contract as contract, corrections as corrections
from .config.options import (
    DEFAULT_NAMES as DEFAULT_NAMES,
    OptionError as OptionError,
    Options as Options,
    is_per_task as is_per_task,
    nested as nested,
    option as option,
    unknown as unknown,
)
from .config.spelling import spelling_advice as spelling_advice
from .config.train_options import TaskOptions as TaskOptions, TrainOptions as TrainOptions
from .contract import (
    Subject as Subject,
    Violation as Violation,
    learns_and_forgets_less_than_naive as learns_and_forgets_less_than_naive,
)
from .corrections import (
    BASELINE as BASELINE,
    Correction as Correction,
    corrected_defaults as corrected_defaults,
    missed_by as missed_by,
)
from .data.benchmark import Benchmark as Benchmark
from .data.benchmark_keys import OWN_DATA_KEYS as OWN_DATA_KEYS, READING_KEYS as READING_KEYS
from .data.catalog import CATALOG as CATALOG, Datasets as Datasets, Download as Download
from .data.dataset import (
    DataError as DataError,
    Dataset as Dataset,
    DatasetInfo as DatasetInfo,
    Examples as Examples,
    prompt_and_answer as prompt_and_answer,
)
from .data.history import History as History
from .data.imbalance import largest_class_share as largest_class_share
from .data.mapped import ArrayFile as ArrayFile
from .data.readers.cache import require_room as require_room
from .data.splits import TaskSizes as TaskSizes
from .devices import (
    free_gpu_bytes as free_gpu_bytes,
    gpu_problem as gpu_problem,
    is_fatal_to_the_process as is_fatal_to_the_process,
)
from .diagnosis import Finding as Finding, examine as examine
from .engine.budget import with_allowances as with_allowances
from .engine.config import Config as Config, Run as Run, example_cost as example_cost
from .engine.continuing import (
    Horizon as Horizon,
    obstacle_to_going_on as obstacle_to_going_on,
    states_to_keep as states_to_keep,
)
from .engine.costs import (
    Footprint as Footprint,
    examples_evaluated as examples_evaluated,
    footprint as footprint,
    is_faster_alone_on_a_gpu as is_faster_alone_on_a_gpu,
    pack_size as pack_size,
    run_bytes as run_bytes,
    shared_bytes as shared_bytes,
    step_cost as step_cost,
)
from .engine.encoding import Encoding as Encoding, Rows as Rows, encode as encode
from .engine.evaluation import scores_of as scores_of
from .engine.generation_evaluation import answer_rows as answer_rows
from .engine.longer_records import fill_in as fill_in
from .engine.loop import learn_next_task as learn_next_task
from .engine.method import Method as Method
from .engine.optimizers import ShapeError as ShapeError
from .engine.pack import Pack as Pack
from .engine.pass_limits import dropout_warning as dropout_warning
from .engine.plain.method import PlainAdapter as PlainAdapter
from .engine.rehearsal import rehearse as rehearse, trains_on_one as trains_on_one
from .engine.saving.checkpoint import NewerCheckpoint as NewerCheckpoint
from .engine.saving.kept_state import KeptState as KeptState
from .engine.saving.weights import save_weights as save_weights
from .engine.segment import Learner as Learner, Snapshot as Snapshot, Training as Training
from .engine.start.source import (
    providing_init_files as providing_init_files,
    read_init_file as read_init_file,
)
from .engine.start.weights import Start as Start
from .engine.token_counts import token_warnings as token_warnings
from .files.final_scores import (
    DamagedScores as DamagedScores,
    FinalScores as FinalScores,
    TaskScores as TaskScores,
)
from .files.signing import (
    Trust as Trust,
    current_trust as current_trust,
    trusting as trusting,
    trusting_unsigned as trusting_unsigned,
)
from .files.tensor_file import DamagedFile as DamagedFile, is_whole as is_whole
from .files.unpickling import UnsafePickle as UnsafePickle
from .importing import search_in as search_in, summary_of as summary_of
from .methods.registry import (
    built_in_methods as built_in_methods,
    find_method as find_method,
    method_names as method_names,
    reference_to as reference_to,
)
from .metrics.catalog import (
    ALWAYS as ALWAYS,
    BUILT_IN as BUILT_IN,
    DOMINANT_SHARE as DOMINANT_SHARE,
    ON_REQUEST as ON_REQUEST,
    Metric as Metric,
    find_metric as find_metric,
    measured as measured,
    name_of as name_of,
    needs_answers as needs_answers,
    problem_of as problem_of,
    share as share,
)
from .metrics.users import (
    describe_users_metric as describe_users_metric,
    users_value_of_texts as users_value_of_texts,
    users_values as users_values,
)
from .metrics.values import Scored as Scored, values_of as values_of
from .models import BACKBONES as BACKBONES
from .models.custom import CustomBackbone as CustomBackbone
from .models.hub import ModelFiles as ModelFiles, provide as provide
from .models.pretrained import Pretrained as Pretrained
from .ops.numerics import (
    numerics as numerics,
    release_freed_memory as release_freed_memory,
    without_triton as without_triton,
)
from .ops.streams import TimeShares as TimeShares, keeping_random_state as keeping_random_state
from .portable.export import Export as Export
from .portable.generation_export import GenerationExport as GenerationExport
from .portable.peft_adapter import write_peft_adapter as write_peft_adapter
from .records import (
    RESTRAINT as RESTRAINT,
    AsChosen as AsChosen,
    CurvePoint as CurvePoint,
    LogPoint as LogPoint,
    Record as Record,
    Row as Row,
    Sample as Sample,
    Scores as Scores,
    Split as Split,
    UsersMetric as UsersMetric,
)
from .rescoring import Rescorer as Rescorer
from .sections import (
    SECTIONS as SECTIONS,
    config_from_params as config_from_params,
    config_from_sections as config_from_sections,
    forget_users_classes as forget_users_classes,
    options_class as options_class,
)
from .seeds import CPU as CPU
from .trained import TrainedModel as TrainedModel
