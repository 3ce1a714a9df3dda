// The op table's rows for ops on images.

#include "tests/autograd/support/op_rows.h"

namespace testing::rows {
namespace {

void convolutions(Table& table) {
  OP("F.conv2d(x, y, z)",
     (Shapes{on(s(2, 2, 3, 2), s(2, 2, 2, 2), s(2)), on(s(1, 2, 3), s(2, 1, 1, 2), s(2)),
             on(s(0, 1, 2, 2), s(2, 1, 2, 2), s(2))}),
     conv2d(x, y, z));
  OP("F.conv2d(x, y, None, (2, 1), (1, 2), (1, 2), 2)", on(s(1, 2, 4, 3), s(4, 1, 3, 2)),
     conv2d(x, y, {}, {.stride = {2, 1}, .padding = {1, 2}, .dilation = {1, 2}, .groups = 2}));
  OP("F.conv_transpose2d(x, y, z)",
     (Shapes{on(s(2, 2, 2, 2), s(2, 3, 2, 1), s(3)), on(s(1, 2, 3), s(1, 2, 1, 2), s(2)),
             on(s(0, 1, 2, 2), s(1, 2, 2, 2), s(2))}),
     conv_transpose2d(x, y, z));
  OP("F.conv_transpose2d(x, y, None, (2, 1), (1, 0), (1, 1), 2, (1, 2))",
     on(s(1, 4, 2, 2), s(4, 1, 3, 2)),
     conv_transpose2d(x, y, {},
                      {.stride = {2, 1},
                       .padding = {1, 0},
                       .output_padding = 1,
                       .groups = 2,
                       .dilation = {1, 2}}));
  OP("F.conv1d(x, y, z, 2, 3, 2, 2)",
     (Shapes{on(s(2, 2, 3), s(2, 1, 2), s(2)), on(s(4, 2), s(2, 2, 3), s(2))}),
     conv1d(x, y, z, {.stride = 2, .padding = 3, .dilation = 2, .groups = 2}));
  OP("F.conv3d(x, y, z, (1, 2, 1), (1, 0, 0))", on(s(1, 2, 2, 3, 2), s(2, 2, 2, 1, 2), s(2)),
     conv3d(x, y, z, {.stride = {1, 2, 1}, .padding = {1, 0, 0}}));
  OP("F.conv_transpose1d(x, y, z, 3, 1, 2, 2)", on(s(2, 2, 2), s(2, 2, 2), s(4)),
     conv_transpose1d(x, y, z, {.stride = 3, .padding = 1, .output_padding = 2, .groups = 2}));
  OP("F.conv_transpose3d(x, y, None, (2, 1, 1), dilation=(1, 1, 2))",
     on(s(2, 2, 1, 2), s(2, 1, 2, 2, 2)),
     conv_transpose3d(x, y, {}, {.stride = {2, 1, 1}, .dilation = {1, 1, 2}}));
  OP("F.conv2d(x, y, z, 1, 'same', (1, 2))", on(s(1, 1, 3, 2), s(2, 1, 4, 2), s(2)),
     conv2d(x, y, z, {.padding = "same", .dilation = {1, 2}}));
  OP("F.conv1d(x, y, padding='valid')", on(s(1, 3), s(1, 1, 2)),
     conv1d(x, y, {}, {.padding = "valid"}));
}

void pooling(Table& table) {
  const Shapes pictures{on(s(2, 1, 3, 4)), on(s(1, 2, 2)), on(s(0, 1, 2, 2))};
  OP("F.avg_pool2d(x, 2)", pictures, avg_pool2d(x, 2));
  OP("F.avg_pool2d(x, (3, 2), (2, 1), 1)", pictures,
     avg_pool2d(x, {3, 2}, {.stride = {2, 1}, .padding = 1}));
  OP("F.max_pool2d(x, 2)", pictures, max_pool2d(x, 2));
  OP("F.max_pool2d(x, (3, 2), (2, 1), 1)", pictures,
     max_pool2d(x, {3, 2}, {.stride = {2, 1}, .padding = 1}));
  const Shapes lines{on(s(1, 2, 6)), on(s(1, 5))};
  const std::vector volume = on(s(1, 1, 3, 2, 4));
  OP("F.avg_pool1d(x, 3, 2, 1, True)", lines,
     avg_pool1d(x, 3, {.stride = 2, .padding = 1, .ceil_mode = true}));
  OP("F.avg_pool2d(x, (3, 2), 2, 1, True, False)", pictures[0],
     avg_pool2d(x, {3, 2},
                {.stride = 2, .padding = 1, .ceil_mode = true, .count_include_pad = false}));
  OP("F.avg_pool3d(x, 2, 1, divisor_override=3)", volume,
     avg_pool3d(x, 2, {.stride = 1, .divisor_override = 3}));
  OP("F.max_pool1d(x, 2, 3, 1, 2, True)", lines,
     max_pool1d(x, 2, {.stride = 3, .padding = 1, .dilation = 2, .ceil_mode = true}));
  OP("F.max_pool3d(x, 2, ceil_mode=True)", volume, max_pool3d(x, 2, {.ceil_mode = true}));
  OP("F.max_pool1d_with_indices(x.sign(), 3, 1)[1]", lines,
     max_pool1d_with_indices(sign(x), 3, {.stride = 1}).indices);
  OP("F.max_pool2d_with_indices(x, 2, 1, 1)[1]", pictures,
     max_pool2d_with_indices(x, 2, {.stride = 1, .padding = 1}).indices);
  OP("F.max_pool3d_with_indices(x, 2, 1)[1]", volume,
     max_pool3d_with_indices(x, 2, {.stride = 1}).indices);
  OP("F.adaptive_avg_pool1d(x, 4)", lines, adaptive_avg_pool1d(x, 4));
  OP("F.adaptive_avg_pool2d(x, (1, 3))", pictures, adaptive_avg_pool2d(x, {1, 3}));
  OP("F.adaptive_avg_pool3d(x, (2, 3, 1))", volume, adaptive_avg_pool3d(x, {2, 3, 1}));
  OP("F.adaptive_max_pool1d(x, 4)", lines[0], adaptive_max_pool1d(x, 4));
  OP("F.adaptive_max_pool2d(x, (2, 3))", pictures, adaptive_max_pool2d(x, {2, 3}));
  OP("F.adaptive_max_pool2d_with_indices(x, (2, 3))[1]", pictures[0],
     adaptive_max_pool2d_with_indices(x, {2, 3}).indices);
  OP("F.adaptive_max_pool3d(x, 2)", volume, adaptive_max_pool3d(x, 2));
}

void grids(Table& table) {
  const std::vector points = on(s(2, 1, 2, 3), s(2, 1, 2, 2));
  OP("F.grid_sample(x, y, align_corners=False)",
     (Shapes{on(s(1, 2, 2, 3), s(1, 3, 1, 2)), on(s(1, 1, 2, 2, 2), s(1, 2, 1, 1, 3)),
             on(s(0, 1, 2, 2), s(0, 1, 1, 2))}),
     grid_sample(x, y));
  OP("F.grid_sample(x, y, 'bilinear', 'border', True)", points,
     grid_sample(x, y, {Interpolation::Linear, GridPadding::Border, true}));
  OP("F.grid_sample(x, 4 * y, 'bilinear', 'reflection', False)", points,
     grid_sample(x, 4 * y, {.padding_mode = GridPadding::Reflection}));
  OP("F.grid_sample(x, y, 'nearest', 'zeros', True)", points,
     grid_sample(x, y, {.mode = Interpolation::Nearest, .align_corners = true}));
  OP("F.grid_sample(x, y, 'bicubic', 'reflection', True)", on(s(1, 1, 2, 3), s(1, 1, 1, 2)),
     grid_sample(x, y, {Interpolation::Cubic, GridPadding::Reflection, true}));
  OP("F.unfold(x, (2, 2), (1, 2), (1, 0), (2, 1))",
     (Shapes{on(s(1, 2, 2, 4)), on(s(1, 2, 3)), on(s(0, 1, 2, 3))}),
     unfold(x, {2, 2}, {{1, 2}, {1, 0}, {2, 1}}));
  OP("F.pixel_shuffle(x, 2)", (Shapes{on(s(1, 8, 1, 2)), on(s(4, 2, 1))}), pixel_shuffle(x, 2));
  OP("F.pixel_unshuffle(x, 2)", on(s(2, 2, 4)), pixel_unshuffle(x, 2));
}

void resizing(Table& table) {
  OP("F.interpolate(x, scale_factor=(2, 3))", (Shapes{on(s(2, 1, 2, 2)), on(s(0, 1, 2, 2))}),
     upsample_nearest2d(x, {2, 3}));
  constexpr auto linear = Interpolation::Linear;
  OP("F.interpolate(x, (2, 5))", on(s(1, 2, 3, 2)), interpolate(x, {.size = {2, 5}}));
  OP("F.interpolate(x, scale_factor=1.7, mode='linear')", (Shapes{on(s(2, 1, 4)), on(s(0, 1, 2))}),
     interpolate(x, {.scale_factor = {1.7}, .mode = linear}));
  OP("F.interpolate(x, (4, 2), mode='bilinear', align_corners=True)", on(s(1, 1, 2, 3)),
     interpolate(x, {.size = {4, 2}, .mode = linear, .align_corners = true}));
  OP("F.interpolate(x, (3, 1, 2), mode='trilinear')", on(s(1, 1, 2, 2, 3)),
     interpolate(x, {.size = {3, 1, 2}, .mode = linear}));
  constexpr auto cubic = Interpolation::Cubic;
  OP("F.interpolate(x, scale_factor=(1.7, 0.7), mode='bicubic')", on(s(1, 1, 2, 4)),
     interpolate(x, {.scale_factor = {1.7, 0.7}, .mode = cubic}));
  OP("F.interpolate(x, (2, 5), mode='bicubic', align_corners=True)", on(s(1, 1, 3, 3)),
     interpolate(x, {.size = {2, 5}, .mode = cubic, .align_corners = true}));
  OP("F.interpolate(x, (2, 3), mode='area')", on(s(1, 1, 5, 2)),
     interpolate(x, {.size = {2, 3}, .mode = Interpolation::Area}));
}

}  // namespace

void add_image_rows(Table& table) {
  convolutions(table);
  pooling(table);
  grids(table);
  resizing(table);
}

}  // namespace testing::rows
