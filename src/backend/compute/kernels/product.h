/* What the kernels for products share. */
#include "types.h"

row_ref weights_row(context here, address weights, int matrix, int row) {
    const address start = bytes_on(weights, matrix * args.rows + min(row, args.rows - 1), args.row_bytes);
    return make_row(start, args.tables, args.groups);
}

/* `gate` counts only if the gate's weights were given. */
float finish_product(context here, int matrix, int item, int row, float sum, float gate) {
    const float expert_scale = F32(or_else(args.scales, args.weights), matrix);
    float x = (sum + float_or(args.bias, matrix * args.rows + row, 0.0f)) * args.scale;
    x *= args.scales != 0 ? expert_scale : 1.0f;
    if (args.gate == args.y) gate = F32(row_at(args.y, item, args.y_stride), row);
    x = args.gate != 0 ? gate_by(args.act, args.limit, gate, x) : activate(args.act, x);
    if (args.residual != 0) x += F32(row_at(args.residual, item, args.y_stride), row);
    return x;
}

void put_product(context here, int matrix, int item, int row, float sum, float gate) {
    if (row < args.rows)
        F32(row_at(args.y, item, args.y_stride), row) = finish_product(here, matrix, item, row, sum, gate);
}
