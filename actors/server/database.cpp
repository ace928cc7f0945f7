#include "actors/server/database.hpp"

#include <sqlite3.h>

#include "core/error.hpp"
#include "core/overloaded.hpp"

namespace troupe::server {
namespace {

// Only an operator's own connection, as for a backup, can be in the way.
constexpr int busy_milliseconds = 5000;

int bind(sqlite3_stmt* statement, int place, const Database::Value& value) {
  return std::visit(Overloaded{[&](std::monostate) { return sqlite3_bind_null(statement, place); },
                               [&](int64_t number) { return sqlite3_bind_int64(statement, place, number); },
                               [&](double number) { return sqlite3_bind_double(statement, place, number); },
                               [&](const std::string& text) {
                                 return sqlite3_bind_text(statement, place, text.data(),
                                                          static_cast<int>(text.size()), nullptr);
                               }},
                    value);
}

Database::Value value_in(sqlite3_stmt* statement, int column) {
  switch (sqlite3_column_type(statement, column)) {
    case SQLITE_NULL: return {};
    case SQLITE_INTEGER: return int64_t{sqlite3_column_int64(statement, column)};
    case SQLITE_FLOAT: return sqlite3_column_double(statement, column);
    default: break;
  }
  const auto* text = reinterpret_cast<const char*>(sqlite3_column_text(statement, column));
  return std::string(text, sqlite3_column_bytes(statement, column));
}

}  // namespace

Database::Database(std::filesystem::path path, Mode mode)
    : path_(std::move(path)), mode_(mode), connection_(nullptr, sqlite3_close_v2) {
  sqlite3* connection = nullptr;
  const int access = mode == Mode::read ? SQLITE_OPEN_READONLY : SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE;
  const int status = sqlite3_open_v2(path_.c_str(), &connection, access | SQLITE_OPEN_NOMUTEX, nullptr);
  connection_.reset(connection);
  check(status);
  sqlite3_busy_timeout(connection, busy_milliseconds);
}

std::vector<Database::Row> Database::run(const std::string& sql, const std::vector<Value>& arguments) {
  if (!statements_.contains(sql)) {
    sqlite3_stmt* prepared = nullptr;
    check(sqlite3_prepare_v2(connection_.get(), sql.c_str(), -1, &prepared, nullptr));
    statements_.try_emplace(sql, prepared, sqlite3_finalize);
  }
  // It borrows the arguments and holds its locks until it is reset.
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement(statements_.at(sql).get(),
                                                                        sqlite3_reset);
  TROUPE_ASSERT(sqlite3_bind_parameter_count(statement.get()) == std::ssize(arguments));
  for (int place = 0; place < std::ssize(arguments); ++place)
    check(bind(statement.get(), place + 1, arguments[place]));
  std::vector<Row> rows;
  int status = 0;
  while ((status = sqlite3_step(statement.get())) == SQLITE_ROW) {
    Row& row = rows.emplace_back();
    for (int column = 0; column < sqlite3_column_count(statement.get()); ++column)
      row.values.push_back(value_in(statement.get(), column));
  }
  check(status);
  return rows;
}

void Database::script(const std::string& sql) {
  check(sqlite3_exec(connection_.get(), sql.c_str(), nullptr, nullptr, nullptr));
}

void Database::transact(const std::function<void()>& body) {
  run(mode_ == Mode::read ? "BEGIN" : "BEGIN IMMEDIATE");
  try {
    body();
    run("COMMIT");
  } catch (...) {
    // This fails harmlessly if SQLite has rolled back already.
    sqlite3_exec(connection_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
    throw;
  }
}

void Database::check(int status) const {
  if (status != SQLITE_OK && status != SQLITE_DONE)
    throw RunError("cannot use the database {}: {}", path_.string(), sqlite3_errmsg(connection_.get()));
}

}  // namespace troupe::server
