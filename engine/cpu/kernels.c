#include "engine/cpu/kernels.h"

ISA_DISPATCH(struct product_kernels, product_kernels)
ISA_DISPATCH(struct attention_kernels, attention_kernels)
ISA_DISPATCH(struct row_kernels, row_kernels)
ISA_DISPATCH(struct delta_kernels, delta_kernels)
