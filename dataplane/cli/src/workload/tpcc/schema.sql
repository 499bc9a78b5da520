CREATE TABLE item (
  i_id INT64 NOT NULL, image_id INT64, name STRING(MAX), price INT64, data STRING(MAX)
) PRIMARY KEY (i_id);

CREATE TABLE warehouse (
  w_id INT64 NOT NULL, name STRING(MAX), address STRING(MAX), tax INT64, ytd INT64
) PRIMARY KEY (w_id);

CREATE TABLE stock (
  w_id INT64 NOT NULL, i_id INT64 NOT NULL, quantity INT64, ytd INT64, order_count INT64,
  remote_count INT64, district_notes STRING(MAX), data STRING(MAX)
) PRIMARY KEY (w_id, i_id), INTERLEAVE IN warehouse;

CREATE TABLE district (
  w_id INT64 NOT NULL, d_id INT64 NOT NULL, name STRING(MAX), address STRING(MAX), tax INT64,
  ytd INT64, next_o_id INT64
) PRIMARY KEY (w_id, d_id), INTERLEAVE IN warehouse;

CREATE TABLE customer (
  w_id INT64 NOT NULL, d_id INT64 NOT NULL, c_id INT64 NOT NULL, first_name STRING(MAX),
  last_name STRING(MAX), address STRING(MAX), credit STRING(MAX), discount INT64, balance INT64,
  ytd_payment INT64, payment_count INT64, delivery_count INT64, data STRING(MAX)
) PRIMARY KEY (w_id, d_id, c_id), INTERLEAVE IN district;

CREATE INDEX customer_by_name ON customer (w_id, d_id, last_name, first_name), INTERLEAVE IN district;

CREATE TABLE history (
  w_id INT64 NOT NULL, d_id INT64 NOT NULL, c_id INT64 NOT NULL, h_id INT64 NOT NULL, h_w_id INT64,
  h_d_id INT64, made INT64, amount INT64, data STRING(MAX)
) PRIMARY KEY (w_id, d_id, c_id, h_id), INTERLEAVE IN district;

CREATE TABLE orders (
  w_id INT64 NOT NULL, d_id INT64 NOT NULL, o_id INT64 NOT NULL, c_id INT64, made INT64,
  carrier_id INT64, line_count INT64, all_local INT64
) PRIMARY KEY (w_id, d_id, o_id), INTERLEAVE IN district;

CREATE INDEX orders_by_customer ON orders (w_id, d_id, c_id, o_id DESC), INTERLEAVE IN district;

CREATE TABLE new_order (
  w_id INT64 NOT NULL, d_id INT64 NOT NULL, o_id INT64 NOT NULL
) PRIMARY KEY (w_id, d_id, o_id), INTERLEAVE IN district;

CREATE TABLE order_line (
  w_id INT64 NOT NULL, d_id INT64 NOT NULL, o_id INT64 NOT NULL, number INT64 NOT NULL, i_id INT64,
  supply_w_id INT64, delivered INT64, quantity INT64, amount INT64, district_note STRING(MAX),
  is_initial INT64
) PRIMARY KEY (w_id, d_id, o_id, number), INTERLEAVE IN orders;
