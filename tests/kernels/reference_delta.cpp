#include <cmath>
#include <numeric>
#include <vector>

#include "tests/kernels/reference.hpp"

namespace troupe::test::reference {

namespace {

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

std::vector<Range> documents_in(const View& offsets) {
  std::vector<Range> documents;
  for (int64_t index = 1; index < offsets.rows; ++index)
    documents.push_back({index_at(offsets, index - 1), index_at(offsets, index)});
  return documents;
}

void set_to_zero(const View& view) {
  for (int64_t row = 0; row < view.rows; ++row) std::fill_n(view.row<double>(row), view.cols, 0.0);
}

double convolution_sum(const kernel::CausalConvolution& call, Range document, int64_t token,
                       int64_t channel) {
  double sum = 0;
  for (int64_t tap = 0; tap < call.weight.cols; ++tap) {
    const int64_t source = token + 1 - call.weight.cols + tap;
    if (source >= document.begin) sum += at(call.weight, channel, tap) * at(call.input, source, channel);
  }
  return sum;
}

using Numbers = std::vector<double>;

// A query or a key, scaled to a length.
struct Normalised {
  Normalised(const double* raw, int64_t size, double target) : length(target), values(raw, raw + size) {
    factor = length / std::sqrt(std::inner_product(raw, raw + size, raw, 1e-6));
    for (double& value : values) value *= factor;
  }

  void add_gradient(const Numbers& gradient, double* sum) const {
    const double along =
        std::inner_product(values.begin(), values.end(), gradient.begin(), 0.0) / (length * length);
    for (size_t i = 0; i < values.size(); ++i) sum[i] += factor * (gradient[i] - along * values[i]);
  }

  double length;
  double factor = 0;
  Numbers values;
};

// One token of one value head. Making it takes the state past the token.
struct DeltaStep {
  DeltaStep(const kernel::DeltaInputs& inputs, int64_t at_token, int64_t at_head, Numbers& state)
      : token(at_token),
        head(at_head),
        keys(inputs.heads.key_size),
        values(inputs.heads.value_size),
        key_col(head / inputs.heads.group_size() * keys),
        query(&at(inputs.query, token, key_col), keys, 1 / std::sqrt(static_cast<double>(keys))),
        key(&at(inputs.key, token, key_col), keys, 1),
        strength(logistic(at(inputs.strength, token, head))),
        step(at(inputs.step, token, head) + at(inputs.step_bias, 0, head)),
        rate(std::exp(at(inputs.log_rate, 0, head))),
        log_decay(-rate * std::log1p(std::exp(step))),
        error(values),
        output(values) {
    for (double& element : state) element *= std::exp(log_decay);
    decayed = state;
    for (int64_t j = 0; j < values; ++j) {
      error[j] = at(inputs.value, token, head * values + j);
      for (int64_t i = 0; i < keys; ++i) error[j] -= state[i * values + j] * key.values[i];
      for (int64_t i = 0; i < keys; ++i) {
        state[i * values + j] += key.values[i] * strength * error[j];
        output[j] += state[i * values + j] * query.values[i];
      }
    }
  }

  // Takes the state's gradient from after the token to before it.
  void differentiate(const kernel::DeltaRuleBackward& call, Numbers& state_gradient) const {
    Numbers of_query(keys);
    Numbers of_key(keys);
    double of_strength = 0;
    for (int64_t j = 0; j < values; ++j) {
      const double incoming = at(call.output_gradient, token, head * values + j);
      double of_update = 0;
      for (int64_t i = 0; i < keys; ++i) {
        double& gradient = state_gradient[i * values + j];
        of_query[i] += incoming * (decayed[i * values + j] + key.values[i] * strength * error[j]);
        gradient += incoming * query.values[i];
        of_key[i] += gradient * strength * error[j];
        of_update += gradient * key.values[i];
      }
      of_strength += of_update * error[j];
      at(call.value_gradient, token, head * values + j) = strength * of_update;
      for (int64_t i = 0; i < keys; ++i) {
        of_key[i] -= strength * of_update * decayed[i * values + j];
        state_gradient[i * values + j] -= strength * of_update * key.values[i];
      }
    }
    const double of_log_decay =
        std::inner_product(decayed.begin(), decayed.end(), state_gradient.begin(), 0.0);
    for (double& gradient : state_gradient) gradient *= std::exp(log_decay);

    query.add_gradient(of_query, &at(call.query_gradient, token, key_col));
    key.add_gradient(of_key, &at(call.key_gradient, token, key_col));
    at(call.strength_gradient, token, head) = of_strength * strength * (1 - strength);
    const double of_step = -of_log_decay * rate * logistic(step);
    at(call.step_gradient, token, head) = of_step;
    if (call.step_bias_gradient.present()) at(call.step_bias_gradient, 0, head) += of_step;
    if (call.log_rate_gradient.present()) at(call.log_rate_gradient, 0, head) += of_log_decay * log_decay;
  }

  int64_t token;
  int64_t head;
  int64_t keys;
  int64_t values;
  int64_t key_col;
  Normalised query;
  Normalised key;
  double strength;
  double step;
  double rate;
  double log_decay;
  Numbers decayed;  // The state before the update.
  Numbers error;
  Numbers output;
};

}  // namespace

void run(const kernel::CausalConvolution& call) {
  for (int64_t channel = 0; channel < call.input.cols && call.input.rows > 0; ++channel) {
    for (const Range document : documents_in(call.offsets)) {
      for (int64_t token = document.begin; token < document.end; ++token) {
        const double sum = convolution_sum(call, document, token, channel);
        at(call.output, token, channel) = sum * logistic(sum);
      }
    }
  }
}

void run(const kernel::ConvolutionSteps& call) {
  const int64_t kept = call.weight.cols - 1;
  const std::vector<Range> documents = documents_in(call.documents.offsets);
  for (int64_t index = 0; index < std::ssize(documents); ++index) {
    const int32_t* slots = call.documents.slots.row<int32_t>(index);
    for (int64_t channel = 0; channel < call.input.cols; ++channel) {
      Numbers window(kept);
      for (int64_t i = 0; i < kept && slots[0] >= 0; ++i)
        window[i] = at(call.history, slots[0] * kept + i, channel);
      for (int64_t token = documents[index].begin; token < documents[index].end; ++token) {
        window.push_back(at(call.input, token, channel));
        const double sum = std::inner_product(window.begin(), window.end(), &at(call.weight, channel), 0.0);
        at(call.output, token, channel) = sum * logistic(sum);
        window.erase(window.begin());
      }
      for (int64_t i = 0; i < kept; ++i) at(call.history, slots[1] * kept + i, channel) = window[i];
    }
  }
}

void run(const kernel::CausalConvolutionBackward& call) {
  set_to_zero(call.input_gradient);
  const kernel::CausalConvolution forward{call.offsets, call.input, call.weight};
  for (const Range document : documents_in(call.offsets)) {
    for (int64_t token = document.begin; token < document.end; ++token) {
      for (int64_t channel = 0; channel < call.input.cols; ++channel) {
        const double sum = convolution_sum(forward, document, token, channel);
        const double gradient =
            at(call.output_gradient, token, channel) * logistic(sum) * (1 + sum * logistic(-sum));
        for (int64_t tap = 0; tap < call.weight.cols; ++tap) {
          const int64_t source = token + 1 - call.weight.cols + tap;
          if (source < document.begin) continue;
          at(call.input_gradient, source, channel) += gradient * at(call.weight, channel, tap);
          if (call.weight_gradient.present())
            at(call.weight_gradient, channel, tap) += gradient * at(call.input, source, channel);
        }
      }
    }
  }
}

void run(const kernel::DeltaRule& call) {
  const kernel::DeltaHeads& heads = call.inputs.heads;
  for (const Range document : documents_in(call.inputs.offsets)) {
    for (int64_t head = 0; head < heads.value_heads && !document.empty(); ++head) {
      Numbers state(heads.key_size * heads.value_size);
      for (int64_t token = document.begin; token < document.end; ++token)
        std::ranges::copy(DeltaStep(call.inputs, token, head, state).output,
                          &at(call.output, token, head * heads.value_size));
    }
  }
}

void run(const kernel::DeltaSteps& call) {
  const kernel::DeltaHeads& heads = call.inputs.heads;
  const int64_t size = heads.key_size * heads.value_size;
  const std::vector<Range> documents = documents_in(call.documents.offsets);
  for (int64_t index = 0; index < std::ssize(documents); ++index) {
    const int32_t* slots = call.documents.slots.row<int32_t>(index);
    for (int64_t head = 0; head < heads.value_heads; ++head) {
      const auto stored = [&](int64_t slot) {
        return call.states.as<double>() + (slot * heads.value_heads + head) * size;
      };
      Numbers state(size);
      if (slots[0] >= 0) std::copy_n(stored(slots[0]), size, state.begin());
      for (int64_t token = documents[index].begin; token < documents[index].end; ++token)
        std::ranges::copy(DeltaStep(call.inputs, token, head, state).output,
                          &at(call.output, token, head * heads.value_size));
      std::ranges::copy(state, stored(slots[1]));
    }
  }
}

void run(const kernel::DeltaRuleBackward& call) {
  const kernel::DeltaHeads& heads = call.inputs.heads;
  set_to_zero(call.query_gradient);
  set_to_zero(call.key_gradient);
  for (const Range document : documents_in(call.inputs.offsets)) {
    for (int64_t head = 0; head < heads.value_heads; ++head) {
      Numbers state(heads.key_size * heads.value_size);
      std::vector<DeltaStep> steps;
      for (int64_t token = document.begin; token < document.end; ++token)
        steps.emplace_back(call.inputs, token, head, state);
      Numbers state_gradient(state.size());
      for (; !steps.empty(); steps.pop_back()) steps.back().differentiate(call, state_gradient);
    }
  }
}

}  // namespace troupe::test::reference
