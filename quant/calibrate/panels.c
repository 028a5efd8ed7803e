#include "quant/calibrate/panels.h"

#include <omp.h>
#include <string.h>

ISA_DISPATCH(struct panel_kernels, panel_kernels)

int threads_for_each(int64_t units)
{
    return (int)divide_up(omp_get_max_threads(), MAX(units, 1));
}

bool panels_reserve(struct panels *panels, struct buffer *memory, enum isa isa, int64_t rows, int64_t columns,
                    struct error *err)
{
    int shift = panel_kernels_for(isa)->shift;
    int64_t count = divide_up(columns, 1 << shift), panel_bytes = (rows << shift) * (int64_t)sizeof(float);
    if (!buffer_reserve(memory, count * panel_bytes, err))
        return false;
    *panels = (struct panels){memory->data, rows, count, shift};
#pragma omp parallel for
    for (int64_t panel = 0; panel < count; panel++)
        memset(panel_row(*panels, panel, 0), 0, (size_t)panel_bytes);
    return true;
}
