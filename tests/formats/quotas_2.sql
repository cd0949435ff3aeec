-- A quotas.db of format 2.
BEGIN TRANSACTION;
CREATE TABLE attachments (tenant TEXT NOT NULL, name TEXT NOT NULL, PRIMARY KEY (tenant, name));
INSERT INTO "attachments" VALUES('ada','lab');
CREATE TABLE audit (
    id       INTEGER PRIMARY KEY,
    time     TEXT NOT NULL,  -- ISO 8601, in UTC
    who      TEXT NOT NULL,
    action   TEXT NOT NULL,
    is_group INTEGER NOT NULL,
    name     TEXT NOT NULL,  -- '' for the node
    setting  TEXT NOT NULL,
    before   TEXT NOT NULL,  -- '' for unset
    after    TEXT NOT NULL
  );
INSERT INTO "audit" VALUES(1,'2026-12-29T10:04:16Z','root','set',0,'ada','quota','','3GiB');
INSERT INTO "audit" VALUES(2,'2026-12-29T10:04:16Z','root','attach',0,'ada','socket','','lab');
CREATE TABLE draining (reason TEXT NOT NULL);
CREATE TABLE limits (
    is_group  INTEGER NOT NULL,
    name      TEXT NOT NULL,
    temporary INTEGER NOT NULL,
    gpu       TEXT NOT NULL,  -- a UUID, or '' for every GPU
    setting   TEXT NOT NULL,
    value     TEXT NOT NULL,  -- as `gpuswap quota export` writes it
    PRIMARY KEY (is_group, name, temporary, gpu, setting)
  ) WITHOUT ROWID;
INSERT INTO "limits" VALUES(0,'ada',0,'','quota','3GiB');
CREATE INDEX audit_by_name ON audit (name);
COMMIT;
PRAGMA application_id = 1196644176;
PRAGMA user_version = 2;
