version: "2"
sql:
  - engine: postgresql
    schema: ../schema.sql
    queries: queries.sql
    gen:
      go: {package: queries, out: queries, sql_package: pgx/v5}
