#include "actors/rank/drivers/policy_driver.hpp"

namespace troupe {
namespace {

void add_policy_metrics(std::span<const double> terms, double tokens, bool has_reference,
                        MetricTotals& metrics) {
  const double low = terms[kernel::term_clipped_low];
  const double high = terms[kernel::term_clipped_high];
  metrics.add_mean("entropy", terms[kernel::term_entropy], tokens);
  if (has_reference) metrics.add_mean("kl", terms[kernel::term_divergence], tokens);
  metrics.add_mean("clip_ratio/low_mean", low, tokens);
  metrics.add_mean("clip_ratio/high_mean", high, tokens);
  metrics.add_mean("clip_ratio/region_mean", low + high, tokens);
  metrics.add_least("clip_ratio/low_min", low / tokens);
  metrics.add_greatest("clip_ratio/high_max", high / tokens);
}

}  // namespace

PolicyDriver::PolicyDriver(DriverContext given) : StagedDriver(std::move(given)), shape_(context().settings) {
  for (const control::Generation& generation : context().assignment.resumption.generations)
    generations_[generation.id] = generation;
}

// The schedule's rows are the completions of an epoch, each as often as it is trained on.
std::optional<StagedDriver::Stage> PolicyDriver::train(const Command& step) {
  const int64_t index = step.batch.rows.begin / shape_.batch % shape_.steps();
  const control::GenerationId id{step.step - index};
  const control::GenerationId next{id.step + shape_.steps()};
  // A checkpoint of the last step may be taken further, and then needs the next generation as any other does.
  const bool may_go_on = next.step <= context().schedule.steps() || context().schedule.saves() > 0;
  const bool looks_ahead = context().settings.async_scoring && index == 0 && may_go_on;
  if (!sampler_ && !generations_.contains(id)) begin_sampling(id, step.step - 1);
  if (!sampler_ && looks_ahead && !generations_.contains(next)) begin_sampling(next, step.step - 1);
  if (sampler_) return sample(step);
  if (!scores_.contains(id)) return std::nullopt;

  sums_ = std::make_shared<Sums>();
  if (index == 0) sums_->figures = {scores_.at(id).metrics, tokens_in(generations_.at(id))};
  const Range batch = Range{0, shape_.batch}.shifted(step.batch.rows.begin % shape_.completions);
  Stage stage = learn(step, id, batch, shares_in(generations_.at(id), batch), true);
  if (index + 1 == shape_.steps()) forget(id);
  return stage;
}

std::optional<StagedDriver::Stage> PolicyDriver::evaluate(const Command& evaluation) {
  const control::GenerationId id{evaluation.step, true};
  if (!sampler_ && !generations_.contains(id)) begin_sampling(id, evaluation.step);
  if (sampler_) return sample(evaluation);
  if (!scores_.contains(id)) return std::nullopt;

  const Range all{0, std::ssize(generations_.at(id).completions)};
  if (completions_evaluated_ == 0) {
    sums_ = std::make_shared<Sums>(Sums{.figures = {scores_.at(id).metrics}});
    held_out_shares_ = shares_in(generations_.at(id), all);
    longest_held_out_ = longest_in(generations_.at(id));
  }
  const Range part = Range{0, context().held_out_part()}.shifted(completions_evaluated_).within(all);
  completions_evaluated_ = part.end % all.end;
  Stage stage =
      learn(evaluation, id, part, std::span(held_out_shares_).subspan(part.begin), part.end == all.end);
  stage.command.longest_of_all = longest_held_out_;
  if (stage.ends_task) forget(id);
  return stage;
}

void PolicyDriver::forget(control::GenerationId id) {
  generations_.erase(id);
  scores_.erase(id);
}

void PolicyDriver::begin_sampling(control::GenerationId id, int64_t after_step) {
  DriverContext& own = context();
  unfinished_ = {id, after_step};
  if (id.held_out) {
    unfinished_.rows.assign(own.order.eval_rows().begin(), own.order.eval_rows().end());
  } else {
    const int64_t index = own.schedule.training_batch(id.step).rows.begin / (shape_.batch * shape_.steps());
    unfinished_.rows = own.order.documents_at(own.schedule.epoch_of(id.step),
                                              Range{index, index + 1}.scaled(shape_.prompts()));
  }
  const int64_t group = id.held_out ? shape_.eval_group : shape_.group;
  unfinished_.completions.resize(unfinished_.rows.size() * group);
  sampler_.emplace(own.sampler(own.sampling_noise()[id.held_out ? 1 : 0][id.step]));
  for (int64_t index = 0; index < std::ssize(unfinished_.rows); ++index) {
    const std::vector<int32_t> prompt = own.prompt_of(id.held_out, unfinished_.rows[index]);
    sampler_->add({prompt, Range{index, index + 1}.scaled(group), own.room_after(prompt)});
  }
}

std::optional<StagedDriver::Stage> PolicyDriver::sample(const Command& task) {
  if (std::exchange(awaits_tokens_, true)) return std::nullopt;
  Command command{.work = Command::Work::sample, .step = task.step, .prepares_step = !task.evaluates()};
  command.give(sampler_->next_pass(), context().data_ranks);
  return Stage{command, [this](std::span<const double> results) {
                 awaits_tokens_ = false;
                 sampler_->take(results, [&](int64_t place, const Completion& completion, bool is_whole) {
                   if (is_whole) unfinished_.completions[place] = completion;
                 });
                 if (!sampler_->is_idle()) return std::nullopt;
                 sampler_.reset();
                 context().report(unfinished_);
                 const control::GenerationId id = unfinished_.id;
                 generations_[id] = std::move(unfinished_);
                 return std::nullopt;
               }};
}

std::vector<float> PolicyDriver::shares_in(const control::Generation& generation, Range batch) const {
  const Settings& settings = context().settings;
  const Range all{0, std::ssize(generation.completions)};
  const auto counted = [&](Range places) {
    double tokens = 0;
    for (int64_t place = places.begin; place < places.end; ++place) {
      const Completion& completion = generation.completions[place];
      if (!completion.is_cut || !settings.mask_truncated_completions)
        tokens += static_cast<double>(completion.ids.size());
    }
    return tokens;
  };
  const std::string& type = settings.loss_type.at(0);
  const auto completions = static_cast<double>(batch.size());
  const double divisor = type == "dapo"   ? counted(all) * completions / static_cast<double>(all.size())
                         : type == "bnpo" ? counted(batch)
                                          : completions * static_cast<double>(settings.max_completion_length);
  std::vector<float> shares;
  for (int64_t place = batch.begin; place < batch.end; ++place) {
    const double own = counted({place, place + 1});
    shares.push_back(own == 0 ? 0 : static_cast<float>(1 / (type == "grpo" ? own * completions : divisor)));
  }
  return shares;
}

int64_t PolicyDriver::tokens_in(const control::Generation& generation) const {
  int64_t tokens = 0;
  for (const int64_t row : generation.rows)
    tokens += generation.group() * (context().store(false).size(row).tokens - 1);
  for (const Completion& completion : generation.completions) tokens += std::ssize(completion.ids);
  return tokens;
}

int64_t PolicyDriver::longest_in(const control::Generation& generation) const {
  int64_t longest = 0;
  for (int64_t place = 0; place < std::ssize(generation.completions); ++place) {
    const RowSize size =
        context().store(generation.id.held_out).size(generation.rows[place / generation.group()]);
    longest = std::max<int64_t>(longest,
                                size.tokens - size.targets + std::ssize(generation.completions[place].ids));
  }
  return longest;
}

StagedDriver::Stage PolicyDriver::learn(const Command& task, control::GenerationId id, Range part,
                                        std::span<const float> shares, bool is_last_part) {
  const Settings& settings = context().settings;
  const control::Generation& generation = generations_.at(id);
  const bool is_on_policy = id.held_out || generation.sampled_after + 1 == task.step;
  const RandomKey noise = RandomKey(settings.seed)[task.step];
  std::vector<Document> documents;
  std::vector<double> counted;  // Each one's tokens, or none if it is masked.
  for (int64_t place = part.begin; place < part.end; ++place) {
    const Completion& completion = generation.completions[place];
    const int64_t group = place / generation.group();
    const float share = shares[place - part.begin];
    Document document{.ids = context().prompt_of(id.held_out, generation.rows[group]),
                      .repeats_prompt = place % generation.group() > 0,
                      .prompt_key = noise[group][0],
                      .key = noise[place][1]};
    document.prompt = std::ssize(document.ids) - 1;
    document.targets = Range{0, std::ssize(completion.ids)}.shifted(document.prompt);
    document.ids.insert(document.ids.end(), completion.ids.begin(), completion.ids.end());
    for (const float old : completion.log_probabilities) {
      document.values.insert(document.values.end(),
                             {is_on_policy ? kernel::TokenFacts::on_policy : old,
                              static_cast<float>(scores_.at(id).advantages.at(place)), share});
    }
    counted.push_back(share > 0 ? static_cast<double>(completion.ids.size()) : 0);
    documents.push_back(std::move(document));
  }
  return {context().command_for(task, std::move(documents), 1, id.held_out),
          [counted, sums = sums_, is_last_part,
           has_reference = settings.has_reference() && context().order.trains()](
              std::span<const double> results) -> std::optional<Figures> {
            for (size_t index = 0; index < counted.size(); ++index) {
              if (counted[index] > 0)
                add_policy_metrics(results.subspan(index * result_width), counted[index], has_reference,
                                   sums->metrics);
            }
            sums->figures.loss += loss_in(results);
            if (!is_last_part) return std::nullopt;
            NamedMetrics metrics = sums->metrics.values();
            metrics.merge(sums->figures.metrics);
            return Figures{std::move(metrics), sums->figures.tokens, sums->figures.loss};
          },
          is_last_part};
}

}  // namespace troupe
