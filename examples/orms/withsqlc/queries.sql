-- name: AddOrder :exec
insert into orders (item) values ($1);
