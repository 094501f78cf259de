CREATE FUNCTION raise_version() RETURNS trigger LANGUAGE plpgsql AS
$$ BEGIN new.version = old.version + 1; RETURN new; END $$;
CREATE TRIGGER ticket_changed BEFORE UPDATE ON tickets FOR EACH ROW EXECUTE FUNCTION raise_version();

CREATE FUNCTION touch_ticket() RETURNS trigger LANGUAGE plpgsql AS
$$ BEGIN UPDATE tickets SET version = version + 1 WHERE id = new.ticket_id; RETURN NULL; END $$;
CREATE TRIGGER history_grew AFTER INSERT ON history FOR EACH ROW EXECUTE FUNCTION touch_ticket();

CREATE FUNCTION append_only() RETURNS trigger LANGUAGE plpgsql AS
$$ BEGIN RAISE EXCEPTION 'audit is append-only'; END $$;
CREATE TRIGGER audit_append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON audit EXECUTE FUNCTION append_only();
