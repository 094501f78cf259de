CREATE TRIGGER ticket_changed AFTER UPDATE ON tickets WHEN new.version = old.version
BEGIN UPDATE tickets SET version = version + 1 WHERE id = new.id; END;

CREATE TRIGGER history_grew AFTER INSERT ON history
BEGIN UPDATE tickets SET version = version + 1 WHERE id = new.ticket_id; END;

CREATE TRIGGER audit_no_update BEFORE UPDATE ON audit BEGIN SELECT raise(ABORT, 'audit is append-only'); END;
CREATE TRIGGER audit_no_delete BEFORE DELETE ON audit BEGIN SELECT raise(ABORT, 'audit is append-only'); END;

-- REPLACE deletes a row without firing the trigger above.
CREATE TRIGGER audit_no_replace BEFORE INSERT ON audit WHEN EXISTS (SELECT 1 FROM audit WHERE key = new.key)
BEGIN SELECT raise(ABORT, 'audit is append-only'); END;
