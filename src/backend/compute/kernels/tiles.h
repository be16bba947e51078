/* For the kernels whose block takes ITEMS items, which `room.items` lists. */
#include "product.h"

address x_row(context here, int item, int bytes) { return bytes_on(args.x, max(item, 0) / args.items_per_x, bytes); }

/* Lists the block's items, with -1 past their end, and returns their matrix. */
int find_items(context here) {
    const bool by_route = args.matrices == MATRIX_BY_ROUTE;
    for (int i = thread_id; i < ITEMS; i += THREADS) {
        int item = block_x * ITEMS + i;
        if (args.matrices == MATRIX_BY_HEAD) item = item * args.count + block_z;
        if (by_route)
            item =
                i < I32(args.choices, 4 * block_x + 2) ? I32(args.choices, I32(args.choices, 4 * block_x + 1) + i) : -1;
        if (item >= args.items) item = -1;
        room.items[i] = item;
    }
    synchronize();
    return by_route ? I32(args.choices, 4 * block_x) : block_z;
}
