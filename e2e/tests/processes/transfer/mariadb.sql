-- One shard. Each @ becomes its number.
SET sql_mode = '';
CREATE TABLE countries (code CHAR(2) PRIMARY KEY, name VARCHAR(40) NOT NULL);
CREATE TABLE users (
  id BIGINT UNSIGNED AUTO_INCREMENT PRIMARY KEY,
  email VARCHAR(100) NOT NULL UNIQUE,
  country CHAR(2) REFERENCES countries (code),
  mood ENUM ('sad', 'it''s fine') DEFAULT 'sad',
  joined TIMESTAMP(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6) ON UPDATE CURRENT_TIMESTAMP(6),
  seen DATETIME,
  born DATE NOT NULL,
  wealth DECIMAL(65, 30),
  credit DECIMAL(20, 4),
  hash BIGINT UNSIGNED,
  ratio FLOAT,
  active BOOL DEFAULT TRUE,
  flags BIT(10),
  profile JSON,
  avatar BLOB,
  latin VARCHAR(10) CHARACTER SET latin1,
  span TIME
);
CREATE TABLE orders (
  id INT AUTO_INCREMENT PRIMARY KEY,
  user_id BIGINT UNSIGNED NOT NULL,
  placed DATE,
  total DECIMAL(12, 2) CHECK (total >= 0),
  FOREIGN KEY (user_id) REFERENCES users (id) ON DELETE CASCADE,
  INDEX orders_by_day (user_id, placed DESC)
);
CREATE TABLE labels (
  user_id BIGINT UNSIGNED, label VARCHAR(20), note TEXT, PRIMARY KEY (user_id, label), FULLTEXT (note)
);
CREATE TABLE visits (user_id BIGINT UNSIGNED, page TEXT);
CREATE VIEW emails AS SELECT email FROM users;

INSERT INTO countries VALUES ('JP', '日本'), ('DE', 'Deutschland');
INSERT INTO users VALUES
  (@, 'Zoë@Example.org', 'JP', 'it''s fine', '2024-03-10 19:30:00.000001', '2024-07-01 12:00',
   '1990-04-03', 12345678901234567890123456789012345.123456789012345678901234567890, -0.0001,
   18446744073709551615, 1.2345678, FALSE, b'1000000001', '{"b": [1, null], "a": "😀"}', x'00ff',
   'é', '-838:59:59');
INSERT INTO users (id, email, seen, born) VALUES (@ + 3, 'second@', '0000-00-00', '0000-00-00');
INSERT INTO orders (user_id, placed, total) VALUES (@, '2024-02-29', 10.5), (@ + 3, NULL, NULL);
INSERT INTO labels VALUES (@, 'Work', '😀'), (@, 'home', '');
INSERT INTO visits VALUES (@, '/'), (@, '/');
