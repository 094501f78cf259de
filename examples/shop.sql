-- A made-up shop for billing.py. Running this again changes nothing.
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, item TEXT, total TEXT, status TEXT, note TEXT);
CREATE TABLE IF NOT EXISTS charges (id TEXT PRIMARY KEY, order_id TEXT, amount TEXT, status TEXT, at TEXT, detail TEXT);
CREATE TABLE IF NOT EXISTS refunds (id TEXT PRIMARY KEY, charge_id TEXT, amount TEXT, status TEXT, at TEXT);
CREATE VIRTUAL TABLE IF NOT EXISTS docs USING fts5(title, text, tokenize = porter);

INSERT OR IGNORE INTO orders VALUES
    ('AB-40912', 'Desk lamp', '$49.00', 'delivered', ''),
    ('AB-40977', 'Kettle', '$35.00', 'shipped', 'Leave it with the neighbour.'),
    ('AB-41003', 'Office chair', '$180.00', 'packing', '');

INSERT OR IGNORE INTO charges VALUES
    ('ch_101', 'AB-40912', '$49.00', 'captured', '2026-03-02 10:14', 'went through, but the confirmation was slow'),
    ('ch_102', 'AB-40912', '$49.00', 'captured', '2026-03-02 10:15', 'duplicate, made by an automatic retry'),
    ('ch_201', 'AB-40977', '$35.00', 'captured', '2026-03-04 18:40', 'paid at checkout'),
    ('ch_202', 'AB-40977', '$35.00', 'pending', '2026-03-04 18:40', 'checkout was submitted twice'),
    ('ch_301', 'AB-41003', '$180.00', 'pending', '2026-03-05 09:02', 'paid at checkout');

INSERT OR IGNORE INTO refunds VALUES ('re_11', 'ch_102', '$49.00', 'sent to the bank', '2026-03-03 08:30');

INSERT OR REPLACE INTO docs (rowid, title, text) VALUES
    (1, 'Charged twice', 'A retried payment can be charged twice. We refund a captured duplicate and void a pending one.'),
    (2, 'Refund times', 'A refund reaches the card 5 to 10 working days after it is sent to the bank.'),
    (3, 'Delivery', 'Orders ship within two working days.');
COMMIT;
