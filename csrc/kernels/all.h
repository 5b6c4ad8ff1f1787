/* Every kernel, built for the target that includes this file. The target defines CF_VECTOR_BYTES,
 * CF_TABLE (the table's symbol) and CF_NAME. */
#include "simd/vector.h"
#include "kernels/elementary.h"

#include "kernels/bridge.h"
#include "kernels/kendall.h"
#include "kernels/margins.h"
#include "kernels/pairs.h"
#include "kernels/product.h"
#include "kernels/residuals.h"
#include "kernels/rows.h"
#include "kernels/scores.h"
#include "kernels/draws.h"

const cf_kernels CF_TABLE = {
    .name = CF_NAME,
    .bridge = &bridge_kernels,
    .kendall = &kendall_kernels,
    .margins = &margin_kernels,
    .pairs = &pair_kernels,
    .product = &product_kernels,
    .residuals = &residual_kernels,
    .rows = &row_kernels,
    .scores = &score_kernels,
    .draws = &draw_kernels,
};
