"""Where one route gives way to another, and what each compiled kernel saves.

A threshold changes the time that a call takes, and its result only within the
tolerance. Limits that a kernel's registers or tiles set stand with that kernel.
"""


# ---- Sources and threads

# Data on disk or on a cluster up to this size is loaded: a pass over it would cost more
# in calls than in work.
SMALL_BYTES = 16 << 20

# So is a matrix up to this size that is wider than long, which no one pass can reduce.
LOADED_BYTES = 256 << 20

# Handing fewer values than this to a thread costs more than it saves.
THREAD_VALUES = 1 << 17

# Products with a larger dense matrix run on our threads: it gives two of them their
# least share.
POOLED_VALUES = 1 << 18

# With fewer entries, laying a block out for the kernel costs more than SciPy's product.
COMPILED_SPARSE_ENTRIES = 50_000


# ---- One matrix

# Rows × columns × the shorter side, below which LAPACK is done before an iteration has
# started.
DIRECT_SVD_WORK = 30_000

# Up to this many triplets need hardly more steps with a block of four, which is half
# the work.
FEW_TRIPLETS = 24

# Up to this side, LAPACK finds all eigenpairs before Lanczos has found one.
DIRECT_EIGH_SIDE = 200

# Each vector wanted lengthens an iteration, and so adds this much to the side up to
# which a direct route is faster.
SIDE_PER_VECTOR = 12

# Up to this side, forming AᴴA costs less than iterating for even one vector.
DENSE_GRAM_SIDE = 300

# The same for a matrix that is read in chunks, where AᴴA takes one pass and not many.
STREAMED_GRAM_SIDE = 2048

# The same for a PCA of rows in memory that are ten times as many as their columns. The
# eigenproblem is then a small part of the work, and no centred copy is needed.
TALL_PCA_GRAM_SIDE = 1000

# A matrix in memory is copied, to centre or to widen it, up to this size. A larger one
# is converted a chunk at a time, in every pass.
COPIED_BYTES = 1 << 30

# A tall matrix with fewer rows, and less work (rows × columns²), goes straight to
# LAPACK: the calls of a route through its Gram matrix would cost more than they save.
TALL_SVD_ROWS = 512
TALL_SVD_WORK = 300_000

# With more rows than this beyond twice its columns, a matrix is reduced to a triangle
# before an SVD that needs no left vectors.
COMPRESSED_SPARE_ROWS = 200

# Rows × columns × the shorter side, up to which the smallest triplets are cut from the
# whole SVD; and a null space, which may take several searches.
DIRECT_SMALLEST_WORK = 5e6
DIRECT_NULL_SPACE_WORK = 1e9

# The same work, up to which the whole SVD is better than doubtful triplets: a minute.
LAST_RESORT_SVD_WORK = 2e11

# Up to this side, AᴴA is factorised in less time than a few dozen steps take.
SMALL_FACTOR_SIDE = 1000

# The cells of a matrix up to which a group of them in the lanes stays in the cache: for
# singular values, where four groups advance together, and for least squares.
LANE_VALUES_CELLS = 4096
LANE_LSTSQ_VALUES = 16_384

# A shorter stack would leave most lanes of the Jacobi kernel empty.
JACOBI_STACK_LENGTH = 8

# CUDA's solver takes larger matrices one by one, which is slower than the host until
# their shorter side reaches the second figure.
BATCHED_SVD_SIDE = 32
DEVICE_SVD_SIDE = 256

# LAPACK takes a table of so few values whole before any other route has started.
SMALL_PCA_VALUES = 1 << 12

# A sparse table with no more cells is filled in: an iteration's calls would cost more.
SMALL_SPARSE_PCA_CELLS = 1 << 16

# Up to this many columns, finding all axes costs little more. They are kept, so that
# rows can be added later.
PCA_REMAINDER_SIDE = 256

# The most cells of a sparse matrix that are filled in, a chunk at a time, to measure
# what the axes leave out: some seconds.
PCA_FILLED_CELLS = 1 << 30

# Beyond this many columns, BLAS's blocking beats our one read of the rows.
COMPILED_SCATTER_WIDTH = 200

# Rows × columns × the shorter side, up to which a sparse problem is filled in and
# factorised: some seconds.
DIRECT_LSTSQ_WORK = 1e11

# And its cells, so that the dense copy stays within 400 MB.
DIRECT_LSTSQ_VALUES = 5e7

# The same work, up to which filling in is still better than a doubtful solution.
LAST_RESORT_WORK = 1e12

# The most work of a banded factorisation for which sparse LU is tried. SuperLU's own
# order usually needs far less.
SPARSE_LU_WORK = 4e12

# The kernel for residuals takes one right-hand side at a time. Beyond this many, matrix
# products win.
COMPILED_RIGHT_SIDES = 10


# ---- Kernel PCA

# Up to this many rows the kernel matrix is formed, and solving it to full precision
# costs no more.
WHOLE_ROWS = 1000

# Up to here, passes over the whole matrix cost less than choosing landmarks.
EXACT_ROWS = 30_000

# Up to here those passes are made if landmarks fall short. Beyond, they would take
# hours.
FALLBACK_ROWS = 1_000_000

# Narrower sparse rows are faster filled in.
FILLED_KERNEL_WIDTH = 256

# Up to this many columns, a Gaussian kernel's entries are computed in each pass as
# quickly as they could be stored and read back.
FUSED_KERNEL_WIDTH = 42


# ---- Sets of matrices

# Beyond this side, the eigenproblem of L or R costs more than iterating for a few
# vectors.
ITERATED_SIDE_FOR_PRODUCTS = 2500

# The same at p ≠ 1, where each pass of the iteration must factorise every matrix again.
ITERATED_SIDE_FOR_POWERS = 6000

# The same for sparse and factored sets, whose products cost far less.
ITERATED_SIDE_FOR_STRUCTURE = 500

# Beyond this side such a set needs a rank, even to ask for all vectors. They would take
# minutes, and far more memory than the set.
UNASKED_BASIS_SIDE = 5000

# A sparse or factored matrix with more entries is not formed for an option that needs
# that: it would take seconds each.
FILLED_MATRIX_VALUES = 1 << 22

# Factors up to this size are laid out once, and not in each pass.
HELD_FACTOR_BYTES = 256 << 20

# With more values in its factors, a set's common SVD takes several times as long as the
# first ten steps of `refine` under "energy", which then does without it.
LARGE_FACTOR_VALUES = 1 << 20

# A set up to this size is read and prepared once, and not in each step of a refinement.
REFINED_IN_MEMORY_BYTES = 256 << 20

# Jacobi sweeps need the set in memory, and revisit it for every pair: at most 128 MB.
JACOBI_HELD_VALUES = 1 << 24

# Jacobi sweeps beat polar steps up to this many values, which stay in the cache.
JACOBI_CACHED_VALUES = 160_000

# With more values, a refinement's first pass takes the kernels that its solvers will
# load anyway.
COMPILED_FIRST_PASS_VALUES = 20_000

# Polar steps work on a copy in single precision where the arithmetic of a pass
# outweighs its overhead: with more work than this, and rows at least this long.
SINGLE_COPY_LEAST_WORK = 1e6
SINGLE_COPY_LEAST_SIDE = 12

# A larger set is not copied, so that the memory added stays modest.
SINGLE_COPY_MOST_BYTES = 256 << 20

# Beyond this side, BLAS's own blocking beats the fused kernel.
FUSED_PENALTY_SIDE = 96

# Multiplications in one transform of the set, summed over the starts, up to which
# further starts go unnoticed.
CHEAP_STARTS_WORK = 1e6

# With fewer values, a mixture's bases are improved one after another: threads would
# only wait for the GIL.
THREADED_MIXTURE_VALUES = 100_000

# JADE's work grows with the fourth power of the sources. Beyond this many, "auto" keeps
# it for the groups that the other methods leave mixed.
JADE_UNASKED_SOURCES = 40

# Up to this many, they are taken if nothing else separates. They then need about 1 GB.
JADE_LAST_RESORT_SOURCES = 72

# The kernel of Pham's loss reads all filters for every few rows of a matrix. Beyond
# this side they leave the second-level cache, and BLAS is faster.
COMPILED_UNMIXING_SIDE = 200


# ---- Arrays of any order

# Axes × the square of the rank: the side of the system in a Gauss–Newton step.
# Beyond this, solving it costs more than the sweeps of alternation that it saves.
GAUSS_NEWTON_SIDE = 700


# ---- Compiled kernels

# Loading llvmlite and a cached kernel takes about this long.
LOAD_SECONDS = 0.03

# And compiling a job's kernels this long, once for each installation.
COMPILE_SECONDS = 2.0

# A process that goes on pays that once, so a kernel need only outweigh its own call.
CALL_SECONDS = 0.001

# Seconds that each kernel saves over NumPy, for each unit of its work, through a whole
# call. `python -m benchmarks costs` measures them.
SCATTER_SAVING = 1e-9  # a value of the rows
EXPONENTIAL_SAVING = 2e-9  # an entry of a kernel matrix
RESIDUAL_SAVING = 1e-8  # a value of A
SPARSE_PRODUCT_SAVING = 4e-7  # an entry, over an iteration
DENSE_PRODUCT_SAVING = 1e-8  # a value, over an iteration
ORTHOGONALISATION_SAVING = 4e-9  # length × the square of the count
STACK_SVD_SAVING = 1e-7  # a value of the stack
STACK_VALUES_SAVING = 5e-8  # a value of the stack
STACK_LSTSQ_SAVING = 1e-7  # a value of the stack
POSTERIOR_SAVING = 2e-6  # rows × the square of the rank
CLUSTER_SAVING = 3e-8  # rows × clusters × the square of the columns
SET_PRODUCT_SAVING = 2e-9  # a value of the set
SET_POWER_SAVING = 8e-8  # a value of the set
MIXTURE_SAVING = 2e-6  # bases × values of the sample
REFINEMENT_SAVING = 2e-7  # a value of the set, over all steps
FOURTH_MOMENT_SAVING = 4e-11  # samples × the distinct moments
UNMIXING_SAVING = 2e-8  # a value of the set, over all steps
