"""The limits on what may be asked. Input past them is refused at once."""

MIN_DIGITS = 3
MAX_DIGITS = 100

# Numbers given lie between 10^-MAX_EXPONENT and 10^MAX_EXPONENT in size, or are zero.
MAX_EXPONENT = 300

# Units of a student or a teacher, and their inputs.
MAX_UNITS = 64
MAX_INPUTS = 10_000

# Unknowns of one differential equation: if its Jacobian is dense, and if its trace shows it to be sparse.
MAX_UNKNOWNS = 2000
MAX_SPARSE_UNKNOWNS = 50_000
# Operations in the trace of an equation with over MAX_UNKNOWNS: for each unknown, and in all.
MAX_OPERATIONS_EACH, MAX_OPERATIONS = 250, 2_000_000

# Steps that one run may take unless `max_steps` says otherwise, and the most that it may say.
DEFAULT_STEPS = 100_000
MAX_STEPS = 100_000_000

# Without `max_steps`, a run also stops after this many calls of a field that is not compiled.
DEFAULT_CALLS = 2_000_000

# The widest arithmetic that guard digits may call for.
MAX_BITS = 8192

# Starts of one sweep, and the cores that it may be told to use.
MAX_STARTS = 1_000_000_000
MAX_WORKERS = 1024

# Chains of one training run, and the steps of each.
MAX_CHAINS = 1_000_000
MAX_TRAINING_STEPS = 10**13

# Weights of a model that is trained with the exact natural gradient, which factors G at every step.
MAX_NATURAL_WEIGHTS = 200

# The order of a perceptron's G, H or K: entry by entry to its digits, and in float64 by way of a span.
MAX_EXACT_ORDER = 200
MAX_FLOAT_ORDER = 5000

# A perceptron's weights, counted within the span that the run keeps to, for each flow. The first limit is
# for a run in the weights. The second is for another chart, and for pinv and absh beyond MAX_LAPACK_DIGITS.
MAX_WEIGHTS = {"plain": (2000, 300), "natural": (600, 60), "pinv": (300, 20), "absh": (300, 20)}
MAX_WEIGHTS |= {"momentum": (300, 300), "adam": (300, 300)}
MAX_LAPACK_DIGITS = 10

# A network's layers and classes, and a mixture's components and the spread of their means.
MAX_LAYERS, MAX_CLASSES, MAX_COMPONENTS, MAX_MIXTURE_SPREAD = 100, 100, 16, 100
# The weights of any model for the flows that factor a matrix, where it has no closed forms on arrays.
MAX_FACTORED_WEIGHTS = {"natural": 300, "pinv": 100, "absh": 60}

# The units of a blow-down chart, and those whose natural flow is expanded in series where they meet.
MAX_BLOWDOWN_UNITS, MAX_EXPANDED_UNITS = 6, 12
# A run notices units that draw together in a model with at most so many weights.
MAX_WATCHED_WEIGHTS = 64

# The most kinks that can have guards. A kink in a sum over data counts once for each sample.
MAX_GUARDED_KINKS = 500

# Operations of one of a user's functions that a file holds, and the bytes of all of them as JSON.
MAX_STORED_NODES, MAX_PROGRAM_BYTES = 500_000, 2**27

# Samples of a data set, and numbers in all its columns.
MAX_SAMPLES, MAX_DATA_ENTRIES = 2_000_000, 20_000_000


def most_bits_of_sum(samples: int = 0, *, is_double: bool = False) -> int:
    """The most bits for a sum over samples, or for a quadrature: in two dimensions if `is_double`."""
    if is_double:
        return 232
    return 280 if samples > 20_000 else 616


# A proof works in Python, and its time grows with the samples and with the cube of the unknowns.
MAX_PROVED_UNKNOWNS, MAX_PROVED_SAMPLES = 24, 500
# The most decimal digits at which a proof repeats its run.
MAX_PROVED_DIGITS = 130
