from coexfast._kernels.c_bridge cimport cf_bridge_kernels
from coexfast._kernels.c_kendall cimport cf_kendall_kernels
from coexfast._kernels.c_margins cimport cf_margin_kernels
from coexfast._kernels.c_pairs cimport cf_pair_kernels
from coexfast._kernels.c_product cimport cf_product_kernels
from coexfast._kernels.c_residuals cimport cf_residual_kernels
from coexfast._kernels.c_rows cimport cf_row_kernels
from coexfast._kernels.c_scores cimport cf_score_kernels
from coexfast._kernels.c_draws cimport cf_draw_kernels


cdef extern from "coexfast.h" nogil:
    ctypedef struct cf_kernels "cf_kernels_v1":
        const char *name
        const cf_bridge_kernels *bridge
        const cf_kendall_kernels *kendall
        const cf_margin_kernels *margins
        const cf_pair_kernels *pairs
        const cf_product_kernels *product
        const cf_residual_kernels *residuals
        const cf_row_kernels *rows
        const cf_score_kernels *scores
        const cf_draw_kernels *draws


cdef const cf_kernels *kernels() noexcept nogil
