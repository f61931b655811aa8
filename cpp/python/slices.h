// Runs a kernel's call in slices of a few milliseconds, so that Ctrl-C can end it.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <string>
#include <vector>

#include "neml2aot/neml2aot.h"

namespace neml2aot {

/// A point's result has the same bits in any batch, so slices change nothing.
class Slicer {
public:
  explicit Slicer(int64_t item_size) : item_size_(item_size) {}

  /// Whether a call needs no slices, and costs little to make again if a point fails.
  bool is_short(int32_t mode, int64_t points) const { return points <= pace_[mode] / 50; }

  /// As neml2aot_evaluate, for a call with a `status`. `poll` may throw.
  template <class Poll>
  int evaluate(const neml2aot_model* model, const neml2aot_call& call, neml2aot_error* error,
               Poll poll) const {
    if (!call.points)
      return neml2aot_evaluate(model, &call, error);
    // The least that fills the lanes, and gives each thread a share.
    const int64_t unit = call.threads > 1 ? 64 * int64_t(call.threads) : 16;

    std::string first_failure;
    std::vector<neml2aot_buffer> buffers;
    auto polled = Clock::now();
    for (int64_t begin = 0; begin < call.points;) {
      const int64_t units = std::max<int64_t>(1, pace_[call.mode] / unit);
      const auto part = slice(call, begin, std::min(call.points - begin, units * unit), buffers);
      const auto start = Clock::now();
      const int code = neml2aot_evaluate(model, &part, error);
      const auto end = Clock::now();
      if (code && (code != NEML2AOT_POINTS_FAILED || part.points == call.points))
        return code;
      if (code && first_failure.empty())
        first_failure = error->message;
      pace_[call.mode] = int64_t(part.points * (slice_time / (end - start + Clock::duration(1))));
      begin += part.points;
      if (end - polled > poll_time)
        poll(), polled = end;
    }
    return first_failure.empty() ? 0 : fail(call, first_failure, error);
  }

private:
  using Clock = std::chrono::steady_clock;
  // Short, since later points may cost many times as much. Polls are rarer: they wait for the GIL.
  static constexpr std::chrono::duration<double> slice_time{0.01}, poll_time{0.1};

  neml2aot_call slice(neml2aot_call call, int64_t begin, int64_t points,
                      std::vector<neml2aot_buffer>& moved) const {
    call.points = points;
    if (!begin)
      return call;
    call.status += begin;
    const auto lists = {&call.inputs, &call.parameters, &call.outputs, &call.seeds, &call.results};
    moved.clear();
    for (const neml2aot_buffers* list : lists)
      moved.insert(moved.end(), list->items, list->items + list->count);
    for (neml2aot_buffer& buffer : moved)
      if (buffer.data)
        buffer.data = static_cast<char*>(buffer.data) + begin * buffer.point_stride * item_size_;
    // A block that all points share comes from the first.
    for (auto result = moved.end() - call.results.count; result != moved.end(); ++result)
      if (!result->point_stride)
        result->data = nullptr;
    const neml2aot_buffer* next = moved.data();
    for (neml2aot_buffers* list : lists)
      list->items = next, next += list->count;
    return call;
  }

  /// The first failed slice's reason, with the counts of the whole call.
  static int fail(const neml2aot_call& call, const std::string& message, neml2aot_error* error) {
    const auto failed = [](int32_t status) { return status != 0; };
    const int32_t *begin = call.status, *end = begin + call.points;
    std::snprintf(
        error->message, sizeof error->message, "%td of %td points failed. The first is point %td%s",
        std::count_if(begin, end, failed), end - begin, std::find_if(begin, end, failed) - begin,
        message.substr(message.find_first_of(":,")).c_str());
    return NEML2AOT_POINTS_FAILED;
  }

  int64_t item_size_;
  // By mode, the points that fit into a slice. It is kept, so that a short call stays whole.
  mutable std::atomic<int64_t> pace_[NEML2AOT_VJP + 1] = {};
};

} // namespace neml2aot
