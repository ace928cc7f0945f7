#include "model/layers/head_split.hpp"

namespace troupe {
namespace {

using Sizes = std::vector<int64_t>;

// A packed value has a piece for each rank, one after the other. A piece holds this rank's tokens of that
// rank's columns, with the values side by side.
struct Strip {
  int64_t rank = 0;
  Range within_piece;
  Range within_value;
};

struct Packing {
  explicit Packing(const std::vector<SplitValue>& values) : widths(values[0].columns.size()) {
    for (const SplitValue& split : values) {
      strips.emplace_back();
      for (int64_t rank = 0; rank < std::ssize(widths); ++rank) {
        const Range columns = split.columns[rank];
        strips.back().push_back({rank, Range{0, columns.size()}.shifted(widths[rank]), columns});
        widths[rank] += columns.size();
      }
    }
  }

  Value new_packed(Graph& graph) const {
    return graph.per_token(run_of(widths, std::ssize(widths) - 1).end, Placement::split_columns);
  }

  // Finds the strip in a view of the packed value.
  auto finder(const Strip& strip) const {
    return [piece = run_of(widths, strip.rank), columns = strip.within_piece](View packed) {
      return packed.elements(piece.scaled(packed.rows))
          .reshaped(packed.rows, piece.size())
          .col_range(columns);
    };
  }

  Sizes widths;                            // Of each rank's piece.
  std::vector<std::vector<Strip>> strips;  // Of each value.
};

Task cross(Value from, Value to, const Sizes& widths, bool to_heads) {
  return exchange(
      GroupKind::sequence, {reads(from), writes(to)}, [=](const Pass& pass, View sent, View received) {
        const Partition shares{pass.shape.tokens, std::ssize(widths)};
        Sizes tokens(widths.size());
        for (int64_t rank = 0; rank < shares.parts; ++rank) tokens[rank] = shares[rank].size();
        return Collective::all_to_all(sent, received, to_heads ? tokens : widths, to_heads ? widths : tokens);
      });
}

void send_to_heads(Graph& graph, const std::vector<SplitValue>& values, Value heads) {
  const Packing packing(values);
  const Value packed = packing.new_packed(graph);
  for (size_t index = 0; index < values.size(); ++index) {
    for (const Strip& strip : packing.strips[index]) {
      graph.emit(launch({reads(values[index].value.columns(strip.within_value)), writes(packed)},
                        [find = packing.finder(strip)](const Pass&, View from, View to) {
                          return kernel::Copy{from, find(to)};
                        }));
    }
  }
  graph.emit(cross(packed, heads, packing.widths, true));
}

// Where ranks share columns, their strips are summed in f32.
void unpack(Graph& graph, const Packing& packing, Value packed, const std::vector<Strip>& strips,
            Value value) {
  const auto copy_out = [&](const Strip& strip, Value to) {
    graph.emit(
        launch({reads(packed), writes(to)}, [find = packing.finder(strip)](const Pass&, View from, View y) {
          return kernel::Copy{find(from), y};
        }));
  };
  int64_t split = 0;
  for (const Strip& strip : strips) split += strip.within_value.size();
  if (split == value.width()) {
    for (const Strip& strip : strips) copy_out(strip, value.columns(strip.within_value));
    return;
  }
  const Value sum = graph.like(value, {}, DType::f32);
  graph.emit(zero(sum));
  for (const Strip& strip : strips) {
    const Value term = graph.like(sum, strip.within_value.size());
    copy_out(strip, term);
    graph.emit(
        launch({reads(term), writes(sum.columns(strip.within_value))}, [](const Pass&, View x, View y) {
          return kernel::Add{x, y};
        }));
  }
  graph.emit(copy(sum, value));
}

void send_to_tokens(Graph& graph, Value heads, const std::vector<SplitValue>& values) {
  const Packing packing(values);
  const Value packed = packing.new_packed(graph);
  graph.emit(cross(heads, packed, packing.widths, false));
  for (size_t index = 0; index < values.size(); ++index)
    unpack(graph, packing, packed, packing.strips[index], values[index].value);
}

}  // namespace

std::vector<Value> scatter_heads(Graph& graph, const std::vector<SplitValue>& values) {
  const Packing packing(values);
  const int64_t rank = graph.sequence().index;
  const Value heads = graph.value([](const BatchShape& shape) { return shape.tokens; }, packing.widths[rank],
                                  Placement::split_columns);
  send_to_heads(graph, values, heads);
  graph.on_backward([=, &graph] {
    std::vector<SplitValue> gradients = values;
    for (SplitValue& split : gradients) split.value = graph.new_contribution(split.value);
    send_to_tokens(graph, graph.gradient(heads), gradients);
  });
  std::vector<Value> parts(values.size());
  for (size_t index = 0; index < values.size(); ++index)
    parts[index] = heads.columns(packing.strips[index][rank].within_piece);
  return parts;
}

Value gather_heads(Graph& graph, Value heads, const std::vector<Range>& columns) {
  const Value output = graph.per_token(columns.back().end, Placement::split_columns);
  send_to_tokens(graph, heads, {{output, columns}});
  graph.on_backward([=, &graph] {
    send_to_heads(graph, {{graph.gradient(output), columns}}, graph.new_contribution(heads));
  });
  return output;
}

}  // namespace troupe
