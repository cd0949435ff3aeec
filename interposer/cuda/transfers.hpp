// The handlers of copies and fills. In a session with overflow they are split where the backing changes.
#pragma once

#include <functional>

#include "interposer/cuda/dispatch.hpp"
#include "interposer/memory/touches.hpp"

namespace gpuswap::shim::cuda {

// One side of a transfer. An address of 0, or one that is none of ours, has no seams.
struct Side {
  Address address = 0;
  std::size_t pitch = 0;
};

// A part of a transfer, in bytes and rows.
struct Part {
  std::size_t x = 0;
  std::size_t y = 0;
  std::size_t width = 0;
  std::size_t height = 1;
};

// From inside the gate: notes the use, and calls `transfer` for each part, in order, until one fails.
Code in_parts(Side to, Side from, std::size_t width, std::size_t height,
              const std::function<Code(const Part&)>& transfer);

template <class Value>
void advance(Value& value, std::size_t bytes) {
  if constexpr (std::is_pointer_v<Value>) {
    value = reinterpret_cast<Value>(to_word(value) + bytes);
  } else {
    value += bytes;
  }
}

// The variants of CUDA 3.1 have 32-bit sizes, and cannot name our memory.
template <class Size>
constexpr bool is_wide = sizeof(Size) == sizeof(std::size_t);

// Makes the call whole, unless the session minds overflow.
template <class Next, class Split>
Code gate_split(const Next& next, const Split& split) {
  const auto work = [&] { return minding_overflow.load(std::memory_order_relaxed) ? split() : next(); };
  return gate(Instead<decltype(work)>{work, next.per_thread});
}

// The template's numbers are the positions of the arguments.
template <std::size_t to, std::size_t from, std::size_t size, class Next>
Code copy_line(const Next& next) {
  const auto& whole = next.arguments;
  if constexpr (!is_wide<decltype(std::get<size>(whole))>) {
    return gate(next);
  } else {
    return gate_split(next, [&] {
      return in_parts({to_word(std::get<to>(whole))}, {to_word(std::get<from>(whole))}, std::get<size>(whole),
                      1, [&](const Part& part) {
                        Next smaller = next;
                        advance(std::get<to>(smaller.arguments), part.x);
                        advance(std::get<from>(smaller.arguments), part.x);
                        std::get<size>(smaller.arguments) = part.width;
                        return smaller();
                      });
    });
  }
}

// Where the first row of one layer of a 2D or 3D copy lies, on each side.
template <class Box>
std::pair<Side, Side> sides_of(const Box& box, std::size_t layer) {
  std::size_t to_row = box.dstY;
  std::size_t from_row = box.srcY;
  if constexpr (requires { box.Depth; }) {
    to_row += (box.dstZ + layer) * box.dstHeight;
    from_row += (box.srcZ + layer) * box.srcHeight;
  }
  const auto side = [](CUmemorytype type, Address base, std::size_t pitch, std::size_t x, std::size_t row) {
    return type == CU_MEMORYTYPE_DEVICE || type == CU_MEMORYTYPE_UNIFIED ? Side{base + row * pitch + x, pitch}
                                                                         : Side();
  };
  return {side(box.dstMemoryType, box.dstDevice, box.dstPitch, box.dstXInBytes, to_row),
          side(box.srcMemoryType, box.srcDevice, box.srcPitch, box.srcXInBytes, from_row)};
}

// Notes the use of a 3D copy, unless it has to be split. Returns whether it has to.
bool needs_layers(std::pair<Side, Side> first, std::pair<Side, Side> last, std::size_t width,
                  std::size_t height);

template <class Next, class Box>
Code copy_layers(const Next& next, const Box& box) {
  std::size_t depth = 1;
  if constexpr (requires { box.Depth; }) depth = box.Depth;
  if (depth == 0 ||
      (depth > 1 && !needs_layers(sides_of(box, 0), sides_of(box, depth - 1), box.WidthInBytes, box.Height)))
    return next();
  Code result = success;
  for (std::size_t layer = 0; layer < depth && result == success; ++layer) {
    const auto [to, from] = sides_of(box, layer);
    result = in_parts(to, from, box.WidthInBytes, box.Height, [&](const Part& part) {
      Box cut = box;
      cut.srcXInBytes += part.x;
      cut.dstXInBytes += part.x;
      cut.srcY += part.y;
      cut.dstY += part.y;
      cut.WidthInBytes = part.width;
      cut.Height = part.height;
      if constexpr (requires { box.Depth; }) {
        cut.srcZ += layer;
        cut.dstZ += layer;
        cut.Depth = 1;
      }
      Next smaller = next;
      std::get<0>(smaller.arguments) = &cut;
      return smaller();
    });
  }
  return result;
}

// A copy that has no stream returns when it is done, and so counts as synchronising.
template <class... Arguments, class Copy>
Code synchronising(const Next<CUresult, Arguments...>& /*next*/, const Copy& copy) {
  const Code dropped =
      (std::is_same_v<Arguments, CUstream> || ...) ? success : report_dropped(this_thread.stream);
  return dropped != success ? dropped : copy();
}

namespace handle {

Code copy(const auto& next, auto...) {
  return synchronising(next, [&] { return copy_line<0, 1, 2>(next); });
}

Code copy_to_host(const auto& next, auto to, auto from, auto size, auto... stream) {
  return synchronising(next, [&] {
    return copy_or_read_store(
        next, [&] { return copy_line<0, 1, 2>(next); }, from_word<void*>(to_word(to)), from, size,
        Stream{to_word(stream)...});
  });
}

Code copy_to_peer(const auto& next, auto...) {
  return synchronising(next, [&] { return copy_line<0, 2, 4>(next); });
}

Code copy_to_array(const auto& next, auto...) {
  return synchronising(next, [&] { return copy_line<1, 2, 3>(next); });
}

Code copy_from_array(const auto& next, auto...) {
  return synchronising(next, [&] { return copy_line<0, 2, 3>(next); });
}

// For a copy that cannot touch swappable memory.
Code copy_whole(const auto& next, auto...) {
  return synchronising(next, [&] { return gate(next); });
}

Code copy_box(const auto& next, const auto* box, auto...) {
  return synchronising(next, [&] {
    if constexpr (is_wide<decltype(box->Height)>) {
      return gate_split(next, [&] { return box != nullptr ? copy_layers(next, *box) : next(); });
    } else {
      return gate(next);
    }
  });
}

template <class Next>
Code fill(const Next& next, auto address, auto value, auto count, auto...) {
  return gate_split(next, [&] {
    if (count > largest_size.size() || address % sizeof value != 0) return next();
    return in_parts({address}, {}, count * sizeof value, 1, [&](const Part& part) {
      Next smaller = next;
      advance(std::get<0>(smaller.arguments), part.x);
      std::get<2>(smaller.arguments) = part.width / sizeof value;
      return smaller();
    });
  });
}

template <class Next>
Code fill_rows(const Next& next, auto address, auto pitch, auto value, auto width, auto height, auto...) {
  return gate_split(next, [&] {
    if (width > largest_size.size() || (address | pitch) % sizeof value != 0) return next();
    return in_parts({address, pitch}, {}, width * sizeof value, height, [&](const Part& part) {
      Next smaller = next;
      advance(std::get<0>(smaller.arguments), part.y * pitch + part.x);
      std::get<3>(smaller.arguments) = part.width / sizeof value;
      std::get<4>(smaller.arguments) = part.height;
      return smaller();
    });
  });
}

}  // namespace handle
}  // namespace gpuswap::shim::cuda
