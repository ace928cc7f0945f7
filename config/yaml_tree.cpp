#include "config/yaml_tree.hpp"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <map>
#include <sstream>

#include "config/config_limits.hpp"
#include "core/error.hpp"

namespace troupe {
namespace {

using Kind = ConfigNode::Kind;

// yaml-cpp's own tree has no limits: aliases can make it cyclic or huge, and a stray comma endless.
class TreeBuilder final : public YAML::EventHandler {
 public:
  TreeBuilder(const std::string& text, const std::string& source)
      : source_(source), budget_(source, text, most_yaml_bytes) {}

  std::vector<ConfigNode> documents;

  void OnDocumentStart(const YAML::Mark& mark) override {
    constexpr int most_documents = 16;
    if (++started_ > most_documents) refuse(mark, "this is not valid YAML or JSON");
  }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override { add(leaf(mark, {}), anchor); }
  void OnScalar(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                const std::string& text) override {
    add(leaf(mark, {.kind = Kind::scalar, .text = text}), anchor);
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    if (!anchored_.contains(anchor)) refuse(mark, "this alias stands inside what it names");
    count(mark.line + 1, anchored_[anchor], open_.size());
    add(anchored_[anchor], YAML::NullAnchor);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open_.emplace_back(leaf(mark, {.kind = Kind::list}), anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open_.emplace_back(leaf(mark, {.kind = Kind::map}), anchor);
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override {
    pair_up(open_.back().first);
    close();
  }

 private:
  [[noreturn]] void refuse(const YAML::Mark& mark, std::string_view problem) const {
    throw InputError("{}:{}: {}", source_, mark.line + 1, problem);
  }

  void count(int line, const ConfigNode& node, size_t depth) {
    budget_.spend(line, depth, node.key.size() + node.text.size());
    for (const ConfigNode& item : node.items) count(line, item, depth + 1);
  }

  ConfigNode leaf(const YAML::Mark& mark, ConfigNode node) {
    node.line = mark.line + 1;
    count(node.line, node, open_.size());
    return node;
  }

  void add(ConfigNode node, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) {
      // The copy counts too, or anchors within anchors would multiply the memory.
      count(node.line, node, open_.size());
      anchored_[anchor] = node;
    }
    (open_.empty() ? documents : open_.back().first.items).push_back(std::move(node));
  }

  void close() {
    auto [node, anchor] = std::move(open_.back());
    open_.pop_back();
    add(std::move(node), anchor);
  }

  // A map's keys and values arrive in turn.
  void pair_up(ConfigNode& map) const {
    std::vector<ConfigNode> entries;
    for (size_t at = 0; at + 1 < map.items.size(); at += 2) {
      const ConfigNode& key = map.items[at];
      if (!key.is(Kind::scalar))
        throw InputError("{}:{}: a name must stand before the colon", source_, key.line);
      ConfigNode& entry = entries.emplace_back(std::move(map.items[at + 1]));
      entry.key = key.text;
      entry.line = key.line;
    }
    map.items = std::move(entries);
    map.check_keys(source_);
  }

  const std::string& source_;
  ConfigBudget budget_;
  std::vector<std::pair<ConfigNode, YAML::anchor_t>> open_;
  std::map<YAML::anchor_t, ConfigNode> anchored_;
  int started_ = 0;
};

// What comes along when a file is copied from a web page or a chat.
void refuse_pasted(const std::string& text, const std::string& source) {
  std::istringstream lines(text);
  int number = 1;
  for (std::string line; std::getline(lines, line); ++number) {
    if (line.starts_with("```"))
      throw InputError("{}:{}: this is a Markdown code fence; remove the lines with ```", source, number);
    const size_t space = line.find("\xC2\xA0");
    if (space == std::string::npos) continue;
    // It may belong to a value, but not to the indentation, a name or the gap after it.
    const std::string before = line.substr(0, space);
    const size_t colon = before.find(':');
    const size_t gap = colon == std::string::npos ? 0 : colon + 1;
    if (before.find_first_not_of(" -", gap) == std::string::npos && before.find('#') == std::string::npos)
      throw InputError(
          "{}:{}: this line has a no-break space, which YAML takes for a letter; type a plain space", source,
          number);
  }
}

}  // namespace

ConfigNode read_yaml(const std::string& text, const std::string& source) {
  TreeBuilder builder(text, source);
  refuse_pasted(text, source);
  try {
    std::istringstream stream(text);
    YAML::Parser parser(stream);
    while (parser.HandleNextDocument(builder)) {
    }
  } catch (const YAML::Exception& error) {
    throw InputError("{}:{}: this is not valid YAML or JSON: {}", source, error.mark.line + 1, error.msg);
  }
  std::vector<ConfigNode>& documents = builder.documents;
  std::erase_if(documents, [](const ConfigNode& document) { return document.is(Kind::null); });
  if (documents.empty()) return {.kind = Kind::map};
  if (documents.size() > 1 || !documents[0].is(Kind::map))
    throw InputError("{} must be one map of `name: value` entries", source);
  return std::move(documents[0]);
}

}  // namespace troupe
