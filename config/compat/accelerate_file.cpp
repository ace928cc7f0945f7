#include "config/compat/accelerate_file.hpp"

#include <algorithm>

#include "config/compat/foreign_flags.hpp"
#include "config/config_limits.hpp"
#include "config/setting_value.hpp"
#include "config/spelling.hpp"
#include "config/yaml_tree.hpp"
#include "core/error.hpp"
#include "core/letter_case.hpp"

namespace troupe {
namespace {

using Kind = ConfigNode::Kind;

// These are flags of `accelerate launch` too.
constexpr std::string_view flag_keys =
    "mixed_precision use_cpu num_processes num_machines machine_rank gpu_ids main_process_ip "
    "main_process_port num_cpu_threads_per_process";
constexpr std::string_view block_keys = "distributed_type deepspeed_config fsdp_config parallelism_config";
constexpr std::string_view keys_without_effect =
    "compute_environment debug rdzv_backend rdzv_endpoint seq_parallel_communication_data_type same_network "
    "main_training_function enable_cpu_affinity "
    "downcast_bf16 tpu_name tpu_zone tpu_use_cluster tpu_use_sudo tpu_vm tpu_env command_file commands "
    "fp8_config dynamo_config dynamo_backend megatron_lm_config mpirun_config ipex_config";

bool is_among(std::string_view key, std::string_view keys) {
  return std::ranges::count(words_of(keys), key) > 0;
}

// Turns the file into the flags that would say the same.
class AccelerateFile {
 public:
  AccelerateFile(const GivenValue& path, const SettingsLayer& higher)
      : source_(higher.locate(path.text)),
        higher_(higher),
        root_(read_yaml(
            read_config_file(source_, fmt::format("config_file (from {})", path.origin), most_yaml_bytes),
            source_)) {}

  SettingsLayer read() {
    if (root_.items.empty())
      throw InputError("{} is empty; write it again with `accelerate config`, or leave config_file out",
                       source_);
    if (const ConfigNode* type = root_.find("distributed_type"))
      implied_.refusals.attempt([&] { read_type(*type); });
    for (const ConfigNode& entry : root_.items) implied_.refusals.attempt([&] { read_entry(entry); });
    SettingsLayer layer = translate_flags(flags_, higher_);
    layer.lay_over(std::move(implied_));
    return layer;
  }

 private:
  std::string origin_of(const ConfigNode& entry) const { return fmt::format("{}:{}", source_, entry.line); }
  void ignore(const ConfigNode& entry) { implied_.ignore(entry.key, origin_of(entry)); }

  [[noreturn]] void refuse_unknown(const ConfigNode& entry) const {
    const std::string known = fmt::format("{} {} {}", flag_keys, block_keys, keys_without_effect);
    throw InputError("{}: {:.100} is not a key of an accelerate file{}", origin_of(entry), entry.key,
                     find_declaration(entry.key) != nullptr
                         ? "; give a file of settings as `troupe train FILE`, without --config_file"
                         : suggestion_for(entry.key, words_of(known)));
  }

  void read_entry(const ConfigNode& entry) {
    if (is_among(entry.key, flag_keys)) {
      read_flag(entry);
    } else if (is_among(entry.key, keys_without_effect)) {
      ignore(entry);
    } else if (!is_among(entry.key, block_keys)) {
      refuse_unknown(entry);
    } else if (entry.key != "distributed_type") {
      read_block(entry);
    }
  }

  void read_type(const ConfigNode& entry) {
    type_ = lower_case(entry.flat_text());
    const auto value = [&](const char* text) { return written_as(entry.key, {text, origin_of(entry)}); };
    if (type_ == "false") type_ = "no";
    if (type_ == "no") {
      implied_.values["num_processes"] = value("1");
    } else if (type_ == "multi_cpu") {
      implied_.values["use_cpu"] = value("true");
    } else if (type_ == "deepspeed" || type_ == "fsdp") {
      implied_.fallbacks["zero_stage"] = value(type_ == "fsdp" ? "3" : "2");
    } else if (type_ == "multi_gpu") {
      ignore(entry);
    } else {
      throw InputError(
          "{}: distributed_type {} is not supported; use NO, MULTI_CPU, MULTI_GPU, DEEPSPEED or FSDP",
          origin_of(entry), entry.flat_text());
    }
  }

  // `accelerate config` writes these whether or not anybody chose them.
  bool says_nothing(const ConfigNode& entry) const {
    if (entry.key == "use_cpu" || entry.key == "mixed_precision") return parse_truth(entry.text) == false;
    return entry.key == "num_processes" && type_ == "no" && entry.text != "1";
  }

  void read_flag(const ConfigNode& entry) {
    if (entry.is(Kind::null) || says_nothing(entry)) return ignore(entry);
    if (entry.text == "auto") return;
    const auto [earlier, is_new] = flags_.emplace(entry.key, GivenValue{entry.flat_text(), origin_of(entry)});
    if (!is_new)
      throw InputError("{}: {} is already set at {}; keep one", origin_of(entry), entry.key,
                       earlier->second.origin);
  }

  void read_block(const ConfigNode& block) {
    if (!block.is(Kind::map) && !block.is(Kind::null))
      throw InputError("{}: {} takes a map of `name: value` entries", origin_of(block), block.key);
    const std::string kind = block.key.substr(0, block.key.find('_'));
    const bool applies =
        kind == "parallelism" || type_.empty() || type_ == kind || higher_.heard.contains("use_" + kind);
    if (!applies || block.items.empty()) return ignore(block);
    if (type_.empty() && kind == "deepspeed")
      implied_.fallbacks["zero_stage"] = written_as(block.key, {"2", origin_of(block)});
    for (ConfigNode entry : block.items) {
      if (kind == "parallelism" && !entry.key.starts_with(block.key)) entry.key = block.key + "_" + entry.key;
      read_flag(entry);
    }
  }

  const std::string source_;
  const SettingsLayer& higher_;
  const ConfigNode root_;
  std::string type_;
  GivenSettings flags_;
  SettingsLayer implied_;
};

}  // namespace

SettingsLayer read_accelerate_file(const GivenValue& path, const SettingsLayer& higher) {
  return AccelerateFile(path, higher).read();
}

}  // namespace troupe
