// One connection to an SQLite file, for one thread at a time. Every failure is a RunError that names the
// file.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace SQLite {
class Database;
class Statement;
}  // namespace SQLite

namespace troupe::service {

class Database {
 public:
  enum class Mode { read, write };

  using Value = std::variant<std::monostate, int64_t, double, std::string>;

  struct Row {
    int64_t integer(size_t column) const { return std::get<int64_t>(values.at(column)); }
    double real(size_t column) const { return std::get<double>(values.at(column)); }
    const std::string& text(size_t column) const { return std::get<std::string>(values.at(column)); }

    std::vector<Value> values;
  };

  Database(std::filesystem::path path, Mode mode);
  ~Database();

  template <class T>
  static Value or_null(const std::optional<T>& value) {
    return value ? Value(*value) : Value();
  }

  // Runs one statement and keeps it prepared, so `sql` must come from a bounded set of texts.
  std::vector<Row> run(const std::string& sql, const std::vector<Value>& arguments = {});

  // Runs a statement whose result is a single integer.
  int64_t number(const std::string& sql, const std::vector<Value>& arguments = {}) {
    return run(sql, arguments).at(0).integer(0);
  }

  // Runs any number of statements.
  void script(const std::string& sql);

  // The body sees one state of the file, and its changes happen all or not at all.
  void transact(const std::function<void()>& body);

 private:
  void naming_failures(const std::function<void()>& body) const;

  const std::filesystem::path path_;
  const Mode mode_;
  std::unique_ptr<SQLite::Database> connection_;
  std::map<std::string, std::unique_ptr<SQLite::Statement>> statements_;
};

}  // namespace troupe::service
