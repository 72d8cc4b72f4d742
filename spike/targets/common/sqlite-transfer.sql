BEGIN;
UPDATE account SET balance = balance - 30 WHERE name = 'cash';
UPDATE account SET balance = balance + 30 WHERE name = 'savings';
INSERT INTO transfer VALUES ('cash', 'savings', 30);
COMMIT;
-- Closing checkpoints a WAL, so success is claimed here and not by the exit.
.print committed
