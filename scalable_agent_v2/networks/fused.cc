// What lies between the matrix products of a plain torso, each in one pass over memory.
// fused.py says what each op computes.

#include <algorithm>
#include <cmath>
#include <vector>

#include "../backend/kernel.h"
#include "lanes.h"

namespace {

float Leaky(float x, float slope) { return x * (x > 0 ? 1 : slope); }

template <typename T>
float LeakyGradient(T y, T dy, float slope) {
  return Load(dy) * (Load(y) > 0 ? 1 : slope);
}

template <typename From, typename To>
void Convert(Call& call) {
  auto x = call.Input<From>(0);
  auto y = call.Output<To>(0, x.shape);
  for (int64_t i = 0; i < x.size; ++i) Store(y.data + i, Load(x.data[i]));
}

template <typename T>
void Pixels(Call& call) {
  auto x = call.Input<uint8_t>(0);
  auto shifts = call.Input<float>(1);
  call.Require(shifts.size == 1);
  T* __restrict y = call.Output<T>(0, x.shape).data;
  const float scale = call.attributes.scale, shift = *shifts.data;
  for (int64_t i = 0; i < x.size; ++i) Store(y + i, x.data[i] * scale + shift);
}

template <typename T>
void Activate(Call& call) {
  auto y = call.Output<T>(0, call.ShapeOf(0), {0});
  auto x = call.Input<T>(0);
  auto bias = call.Input<float>(1);
  call.Require(!x.shape.empty() && x.shape.back() == bias.size);
  const float slope = call.attributes.slope;
  for (int64_t row = 0; row < x.size; row += bias.size) {
#pragma omp simd
    for (int64_t i = 0; i < bias.size; ++i) {
      Store(y.data + row + i, Leaky(Load(x.data[row + i]) + bias.data[i], slope));
    }
  }
}

template <typename T>
void ActivateGradient(Call& call) {
  auto dx = call.Output<T>(0, call.ShapeOf(1), {1});
  auto y = call.Input<T>(0), dy = call.Input<T>(1);
  call.Require(!y.shape.empty() && y.shape == dy.shape);
  auto dbias = call.Output<float>(1, {y.shape.back()});
  std::fill_n(dbias.data, dbias.size, 0.0f);
  const float slope = call.attributes.slope;
  for (int64_t row = 0; row < y.size; row += dbias.size) {
#pragma omp simd
    for (int64_t i = 0; i < dbias.size; ++i) {
      const float gradient = LeakyGradient(y.data[row + i], dy.data[row + i], slope);
      Store(dx.data + row + i, gradient);
      dbias.data[i] += gradient;
    }
  }
}

// Layer norm of x + bias over the last axis, and the activation. It takes a block of kLanes rows
// at a time, and within that a part of kLanes units at a time.
template <typename T>
class LayerNorm {
 public:
  explicit LayerNorm(Call& call) : attributes_(call.attributes), x_(call.Input<T>(0)) {
    auto bias = call.Input<float>(1), gain = call.Input<float>(2), offset = call.Input<float>(3);
    units_ = bias.size;
    call.Require(!x_.shape.empty() && units_ > 0 && units_ % kLanes == 0 &&
                 x_.shape.back() == units_ && gain.size == units_ && offset.size == units_);
    bias_ = bias.data, gain_ = gain.data, offset_ = offset.data;
    centred_.resize(units_);
  }

  void Forward(T* y) {
    const int units = units_;
    const float slope = attributes_.slope;
    for (int64_t start = 0; start < x_.size; start += kLanes * units) {
      const int rows = Standardize(start);
      for (int unit = 0; unit < units; unit += kLanes) {
        const Lanes gain = LoadLanes(gain_ + unit), offset = LoadLanes(offset_ + unit);
        const Cell* centred = &centred_[unit];
        for (int row = 0; row < rows; ++row) {
          const Lanes z = centred[row].lanes * scales_[row] * gain + offset;
          StoreLanes(y + start + row * units + unit, Sloped(z, z, slope));
        }
      }
    }
  }

  void Backward(const T* dy, T* dx, float* dbias, float* dgain, float* doffset) {
    const int units = units_;
    const float slope = attributes_.slope;
    std::vector<Cell> block(units);
    Lanes sums[kLanes] = {}, products[kLanes] = {};
    for (float* total : {dbias, dgain, doffset}) std::fill_n(total, units, 0.0f);
    for (int64_t start = 0; start < x_.size; start += kLanes * units) {
      const int rows = Standardize(start);
      for (int unit = 0; unit < units; unit += kLanes) {
        const Lanes gain = LoadLanes(gain_ + unit), offset = LoadLanes(offset_ + unit);
        Cell *centred = &centred_[unit], *dscores = &block[unit];
        Lanes of_gain{}, of_offset{};
        for (int row = 0; row < rows; ++row) {
          const Lanes score = centred[row].lanes * scales_[row], z = score * gain + offset;
          const Lanes dz = Sloped(LoadLanes(dy + start + row * units + unit), z, slope);
          const Lanes dscore = dscores[row].lanes = dz * gain;
          of_offset += dz, of_gain += dz * score;
          sums[row] = unit ? sums[row] + dscore : dscore;
          products[row] = unit ? products[row] + dscore * score : dscore * score;
        }
        AddLanes(dgain + unit, of_gain), AddLanes(doffset + unit, of_offset);
      }
      // Normalising undoes any change that shifts a whole row, or that only stretches it.
      float shifts[kLanes], stretches[kLanes];
      StoreLanes(shifts, SumEach(sums) / float(units));
      StoreLanes(stretches, SumEach(products) / float(units) * LoadLanes(scales_));
      for (int unit = 0; unit < units; unit += kLanes) {
        const Cell *centred = &centred_[unit], *dscores = &block[unit];
        Lanes of_bias{};
        for (int row = 0; row < rows; ++row) {
          const Lanes undone = shifts[row] + centred[row].lanes * stretches[row];
          const Lanes gradient = (dscores[row].lanes - undone) * scales_[row];
          StoreLanes(dx + start + row * units + unit, gradient);
          of_bias += gradient;
        }
        AddLanes(dbias + unit, of_bias);
      }
    }
  }

 private:
  // Fills `centred_` and `scales_` for the block at `start`, and returns its number of rows.
  int Standardize(int64_t start) {
    const int units = units_, rows = std::min<int64_t>(kLanes, (x_.size - start) / units);
    const T* x = x_.data + start;
    for (int unit = 0; unit < units; unit += kLanes) {
      const Lanes bias = LoadLanes(bias_ + unit);
      Cell* values = &centred_[unit];
      for (int row = 0; row < rows; ++row) {
        const Lanes value = values[row].lanes = LoadLanes(x + row * units + unit) + bias;
        sums_[row] = unit ? sums_[row] + value : value;
      }
    }
    float means[kLanes];
    StoreLanes(means, SumEach(sums_) / float(units));
    for (int unit = 0; unit < units; unit += kLanes) {
      Cell* values = &centred_[unit];
      for (int row = 0; row < rows; ++row) {
        const Lanes centred = values[row].lanes -= means[row];
        sums_[row] = unit ? sums_[row] + centred * centred : centred * centred;
      }
    }
    StoreLanes(scales_, SumEach(sums_) / float(units) + attributes_.epsilon);
#pragma omp simd
    for (int row = 0; row < kLanes; ++row) scales_[row] = 1 / std::sqrt(scales_[row]);
    return rows;
  }

  const Call::Attributes attributes_;
  const Array<const T> x_;
  const float *bias_, *gain_, *offset_;
  int units_;
  std::vector<Cell> centred_;  // x + bias less its row's mean, at [a part's first unit + row].
  float scales_[kLanes];       // One over each row's deviation.
  Lanes sums_[kLanes] = {};
};

template <typename T>
void Normalize(Call& call) {
  T* y = call.Output<T>(0, call.ShapeOf(0), {0}).data;
  LayerNorm<T>(call).Forward(y);
}

template <typename T>
void NormalizeGradient(Call& call) {
  T* dx = call.Output<T>(0, call.ShapeOf(4), {4}).data;
  auto dy = call.Input<T>(4);
  call.Require(dy.shape == call.ShapeOf(0));
  auto sums = [&](int index) { return call.Output<float>(index, call.ShapeOf(index)).data; };
  LayerNorm<T>(call).Backward(dy.data, dx, sums(1), sums(2), sums(3));
}

// The `small` torso's convolution on images that are mostly zero: only the rest costs time.
constexpr int kSide = 3, kMargin = kSide - 1;

// Returns a bit for each of the first 64 bytes, or of all, that says whether it is not zero.
uint64_t Nonzero(const uint8_t* bytes, int count) {
  constexpr uint64_t kLowBits = 0x7f7f7f7f7f7f7f7f, kGatherTopBits = 0x0002040810204081;
  uint64_t found = 0, word;
  int i = 0;
  for (count = std::min(count, 64); i + 8 <= count; i += 8) {
    std::memcpy(&word, bytes + i, 8);
    found |= ((((word & kLowBits) + kLowBits) | word) & ~kLowBits) * kGatherTopBits >> 56 << i;
  }
  for (; i < count; ++i) found |= uint64_t{bytes[i] != 0} << i;
  return found;
}

// It holds one group of kLanes filters at a time.
class Planes {
 public:
  Planes(Call& call, const Array<const uint8_t>& images, const Shape& with_filters_last)
      : filters(with_filters_last.empty() ? 0 : with_filters_last.back()), data_(images.data) {
    const Shape& shape = images.shape;
    call.Require(shape.size() == 4 && shape[1] >= kSide && shape[2] >= kSide && filters > 0 &&
                 filters % kLanes == 0);
    stride_ = shape[2] + kMargin;
    kernel_shape = {kSide, kSide, shape[3], filters};
    output_shape = {shape[0], shape[1] - kMargin, shape[2] - kMargin, filters};
    canvas.resize((shape[1] + kMargin) * stride_);
    kernel.resize(kSide * kSide * shape[3]);
    for (int row = 0; row < shape[1]; ++row) {
      for (int column = 0; column < shape[2]; ++column) {
        for (int channel = 0; channel < shape[3]; ++channel) {
          places_.push_back({row * stride_ + column, channel});
        }
      }
    }
  }

  // Calls `visit(value, the canvas's cell, the kernel's cell)` for each value but zero, and tap.
  template <typename Visit>
  void ForEachProduct(int64_t image, Visit visit) {
    const int64_t size = places_.size(), channels = kernel_shape[2], stride = stride_;
    const uint8_t* values = data_ + image * size;
    Cell *outputs = canvas.data(), *taps = kernel.data();
    for (int start = 0; start < size; start += 64) {
      for (uint64_t found = Nonzero(values + start, size - start); found; found &= found - 1) {
        const int place = start + __builtin_ctzll(found);
        const auto [pixel, channel] = places_[place];
        const float value = values[place];
#pragma GCC unroll 9
        for (int tap = 0; tap < kSide * kSide; ++tap) {
          const int64_t seen_from = pixel + (kMargin - tap / kSide) * stride + kMargin - tap % kSide;
          visit(value, outputs[seen_from].lanes, taps[tap * channels + channel].lanes);
        }
      }
    }
  }

  // Calls `visit(a cell of the canvas, the place of its first filter in the output)`.
  template <typename Visit>
  void ForEachOutput(int64_t image, Visit visit) {
    const int64_t rows = output_shape[1], columns = output_shape[2], step = filters;
    for (int row = 0; row < rows; ++row) {
      Cell* cells = &canvas[(row + kMargin) * stride_ + kMargin];
      for (int column = 0; column < columns; ++column) {
        const int64_t place = ((image * rows + row) * columns + column) * step;
        visit(cells[column].lanes, place);
      }
    }
  }

  const int64_t filters;
  Shape kernel_shape, output_shape;
  std::vector<Cell> canvas;  // One image's outputs, with margins in place of tests at the edges.
  std::vector<Cell> kernel;

 private:
  const uint8_t* data_;
  int stride_;
  std::vector<std::pair<int, int>> places_;  // Of each value: its cell in the canvas, its channel.
};

template <typename T>
void ConvolvePlanes(Call& call) {
  auto kernel = call.Input<float>(1), bias = call.Input<float>(2);
  Planes planes(call, call.Input<uint8_t>(0), kernel.shape);
  call.Require(kernel.shape == planes.kernel_shape && bias.size == planes.filters);
  T* y = call.Output<T>(0, planes.output_shape).data;
  const float slope = call.attributes.slope;
  for (int64_t group = 0; group < planes.filters; group += kLanes) {
    Cell biases;
    std::memcpy(&biases, bias.data + group, sizeof(Cell));
    for (size_t i = 0; i < planes.kernel.size(); ++i) {
      std::memcpy(&planes.kernel[i], kernel.data + i * planes.filters + group, sizeof(Cell));
    }
    for (int64_t image = 0; image < planes.output_shape[0]; ++image) {
      for (Cell& cell : planes.canvas) cell.lanes = biases.lanes;
      planes.ForEachProduct(image, [](float x, Lanes& sum, Lanes& tap) { sum += x * tap; });
      planes.ForEachOutput(image, [=](Lanes sum, int64_t place) {
        StoreLanes(y + place + group, Sloped(sum, sum, slope));
      });
    }
  }
}

template <typename T>
void ConvolvePlanesGradient(Call& call) {
  auto y = call.Input<T>(1), dy = call.Input<T>(2);
  Planes planes(call, call.Input<uint8_t>(0), y.shape);
  call.Require(y.shape == planes.output_shape && dy.shape == y.shape);
  float* dkernel = call.Output<float>(0, planes.kernel_shape).data;
  float* dbiases = call.Output<float>(1, {planes.filters}).data;
  const float slope = call.attributes.slope;
  for (int64_t group = 0; group < planes.filters; group += kLanes) {
    std::fill(planes.kernel.begin(), planes.kernel.end(), Cell{});
    std::vector<Cell> sums(planes.canvas.size());
    for (int64_t image = 0; image < planes.output_shape[0]; ++image) {
      planes.ForEachOutput(image, [=, y = y.data, dy = dy.data](Lanes& dsum, int64_t place) {
        dsum = Sloped(LoadLanes(dy + place + group), LoadLanes(y + place + group), slope);
      });
      for (size_t i = 0; i < sums.size(); ++i) sums[i].lanes += planes.canvas[i].lanes;
      planes.ForEachProduct(image, [](float x, Lanes& dsum, Lanes& tap) { tap += x * dsum; });
    }
    Cell dbias{};
    for (const Cell& sum : sums) dbias.lanes += sum.lanes;
    std::memcpy(dbiases + group, &dbias, sizeof(Cell));
    for (size_t i = 0; i < planes.kernel.size(); ++i) {
      std::memcpy(dkernel + i * planes.filters + group, &planes.kernel[i], sizeof(Cell));
    }
  }
}

template <void InFloat(Call&), void InBfloat16(Call&)>
void Register(const char* name, Texts inputs, Texts outputs, Texts attributes) {
  attributes.push_back("T: {float, bfloat16}");
  DefineOp(name, inputs, outputs, attributes, /*is_stateful=*/false);
  RegisterKernel<InFloat>(name, TF_FLOAT);
  RegisterKernel<InBfloat16>(name, TF_BFLOAT16);
}

#define REGISTER(kernel, ...) Register<kernel<float>, kernel<Bfloat16>>("Torso" #kernel, __VA_ARGS__)

[[maybe_unused]] const bool registered = [] {
  Register<Convert<float, float>, Convert<float, Bfloat16>>("TorsoNarrow", {"x: float"}, {"y: T"},
                                                            {});
  Register<Convert<float, float>, Convert<Bfloat16, float>>("TorsoWiden", {"x: T"}, {"y: float"},
                                                            {});
  REGISTER(Pixels, {"x: uint8", "shift: float"}, {"y: T"}, {"scale: float"});
  REGISTER(Activate, {"x: T", "bias: float"}, {"y: T"}, {"slope: float"});
  REGISTER(ActivateGradient, {"y: T", "dy: T"}, {"dx: T", "dbias: float"}, {"slope: float"});
  REGISTER(Normalize, {"x: T", "bias: float", "gain: float", "offset: float"}, {"y: T"},
           {"slope: float", "epsilon: float"});
  REGISTER(NormalizeGradient, {"x: T", "bias: float", "gain: float", "offset: float", "dy: T"},
           {"dx: T", "dbias: float", "dgain: float", "doffset: float"},
           {"slope: float", "epsilon: float"});
  REGISTER(ConvolvePlanes, {"x: uint8", "kernel: float", "bias: float"}, {"y: T"},
           {"slope: float"});
  REGISTER(ConvolvePlanesGradient, {"x: uint8", "y: T", "dy: T"},
           {"dkernel: float", "dbias: float"}, {"slope: float"});
  return true;
}();

}  // namespace
