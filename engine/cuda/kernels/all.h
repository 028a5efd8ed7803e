/* Every kernel's body. */
#include "engine/cuda/kernels/attention.h"
#include "engine/cuda/kernels/delta.h"
#include "engine/cuda/kernels/marlin.h"
#include "engine/cuda/kernels/products.h"
#include "engine/cuda/kernels/rows.h"
#include "engine/cuda/kernels/statistics.h"
