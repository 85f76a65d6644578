// Blocks of kernel values: out[problem][source][target], with rows `stride` apart and `stride` rows a problem.
// Where the sources have coefficients, these are added along the diagonal, which makes a working set's K + D.
//
// With `symmetric`, the sources are all the targets, or some whole tiles at their start. Tiles below the diagonal are
// then written from those above it, and `stride` must be whole packs.
#include "store.cuh"

template <class T, class Layout, int PER, int DEPTH, int RESIDENT>
__global__ void __launch_bounds__(TILE_THREADS, (RESIDENT_BLOCKS<PER, RESIDENT>))
    gram(Coverage covered, KernelParameters<T> function, Rows<T> source_rows, Lists source_lists, Rows<T> target_rows,
         Lists target_lists, T* out, long long stride, int symmetric) {
    using Values = Tile<T, Layout, PER, DEPTH>;
    __shared__ typename Values::Shared shared;

    const int problem = covered.problem();
    const List sources = source_lists.of(problem), targets = target_lists.of(problem);
    const int tiles_down = ceil_div(sources.count, Values::SIDE), tiles_across = ceil_div(targets.count, Values::SIDE);
    if (covered.block() >= tiles_down * tiles_across) return;
    const Placing placing(covered.block(), tiles_down, tiles_across);
    const int first_source = placing.source * Values::SIDE, first_target = placing.target * Values::SIDE;
    if (symmetric && first_target < first_source) return;

    Values::stage(shared, SOURCE, source_rows, sources, first_source);
    Values::stage(shared, TARGET, target_rows, targets, first_target);
    __syncthreads();
    Values tile;
    tile.compute(Layout(), shared, source_rows, target_rows, function);

    out += problem * stride * stride;
    store_tile(tile, out, stride, sources, first_source, targets.count, first_target);
    if (symmetric && first_target != first_source) store_mirror(tile, out, stride, first_source, targets.count, first_target);
}
