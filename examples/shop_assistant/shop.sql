CREATE TABLE IF NOT EXISTS products (
    sku TEXT PRIMARY KEY, name TEXT, price REAL, sold INTEGER, usual INTEGER, stock INTEGER, counted INTEGER,
    keyword TEXT, bid REAL, supplier TEXT, lead_days INTEGER
);
-- sold is yesterday's, usual is a day's average, and counted is the warehouse's latest count.
INSERT OR IGNORE INTO products VALUES
    ('TEA-1', '龙井',   128, 52, 40, 410, 358, '西湖龙井', 1.5, 'green-tea.example.com', 5),
    ('TEA-2', '普洱',    96,  3, 30, 220, 217, '普洱茶饼', 1.2, 'dark-tea.example.com',  7),
    ('CUP-1', '白瓷杯',  35, 11, 12,   8,   6, '白瓷茶杯', 0.8, 'cups.example.com',     10);
