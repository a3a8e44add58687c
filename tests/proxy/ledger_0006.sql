-- The same ledger in its sixth format, with a task that was taught. Never regenerate it.
BEGIN TRANSACTION;
CREATE TABLE edits (
	"key" TEXT NOT NULL,
	time DOUBLE NOT NULL,
	id TEXT NOT NULL,
	earlier TEXT NOT NULL,
	PRIMARY KEY ("key")
);
INSERT INTO "edits" VALUES('k1',1780000070.0,'fs-05','{"task":"other","queue":"teach","entry":null,"skip":false,"feedback":null,"drawn_by":null}');
CREATE TABLE erasures (
	id TEXT NOT NULL,
	time DOUBLE NOT NULL,
	cache_key TEXT,
	PRIMARY KEY (id)
);
INSERT INTO "erasures" VALUES('fs-04',1780000060.0,NULL);
CREATE TABLE failures (
	id TEXT NOT NULL,
	groups TEXT NOT NULL,
	outcome TEXT NOT NULL,
	has_feedback BOOLEAN NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "failures" VALUES('fs-03','{"group":"English"}','error',1);
CREATE TABLE feedback (
	subject TEXT NOT NULL,
	time DOUBLE NOT NULL,
	task TEXT NOT NULL,
	label TEXT NOT NULL,
	groups TEXT,
	sampled BOOLEAN NOT NULL,
	unmatched BOOLEAN NOT NULL, groups_time DOUBLE, text_hash TEXT, text_time DOUBLE,
	PRIMARY KEY (subject)
);
INSERT INTO "feedback" VALUES('fs-01',1780000060.0,'tickets','billing',NULL,1,0,NULL,NULL,NULL);
INSERT INTO "feedback" VALUES('tickets:T-7',1780000060.0,'tickets','refund','{"group":"German"}',0,0,1780000060.0,'00000000000000000000000000000001',1780000001.0);
INSERT INTO "feedback" VALUES('tickets:T-8',1780000060.0,'tickets','refund',NULL,0,1,NULL,NULL,NULL);
INSERT INTO "feedback" VALUES('fs-03',1780000060.0,'tickets','billing',NULL,0,0,NULL,NULL,NULL);
CREATE TABLE judgements (
	id TEXT NOT NULL,
	time DOUBLE NOT NULL,
	task TEXT NOT NULL,
	text_hash TEXT NOT NULL,
	request_groups TEXT NOT NULL,
	groups TEXT NOT NULL,
	gold TEXT NOT NULL,
	predicted TEXT,
	sampled_by TEXT, regrouped TEXT,
	PRIMARY KEY (id)
);
INSERT INTO "judgements" VALUES('fs-01',1780000000.0,'tickets','00000000000000000000000000000000','{"group":"English"}','{"group":"English"}','billing','billing','["group"]',NULL);
INSERT INTO "judgements" VALUES('fs-03',1780000002.0,'tickets','00000000000000000000000000000002','{"group":"English"}','{"group":"English"}','billing','(failed call)',NULL,NULL);
INSERT INTO "judgements" VALUES('fs-02',1780000001.0,'tickets','00000000000000000000000000000001','{}','{"group":"German"}','refund','billing',NULL,'["group"]');
CREATE TABLE ledger_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT ledger_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "ledger_version" VALUES('0006');
CREATE TABLE lessons (
	id TEXT NOT NULL,
	time DOUBLE NOT NULL,
	task TEXT NOT NULL,
	text_hash TEXT NOT NULL,
	label TEXT NOT NULL,
	groups TEXT,
	PRIMARY KEY (id)
);
INSERT INTO "lessons" VALUES('fs-05',1780000070.0,'other','00000000000000000000000000000003','refund',NULL);
CREATE TABLE pending (
	number INTEGER NOT NULL,
	time DOUBLE NOT NULL,
	task TEXT NOT NULL,
	subject TEXT,
	groups TEXT,
	n INTEGER,
	PRIMARY KEY (number)
);
CREATE TABLE predictions (
	id TEXT NOT NULL,
	time DOUBLE NOT NULL,
	task TEXT NOT NULL,
	setup TEXT NOT NULL,
	strategy TEXT NOT NULL,
	backend TEXT NOT NULL,
	outcome TEXT NOT NULL,
	label TEXT,
	groups TEXT NOT NULL,
	shots TEXT NOT NULL,
	cache TEXT NOT NULL,
	cache_key TEXT,
	prompt_tokens INTEGER NOT NULL,
	completion_tokens INTEGER NOT NULL,
	saved_prompt_tokens INTEGER NOT NULL,
	saved_completion_tokens INTEGER NOT NULL,
	text_hash TEXT NOT NULL,
	reference TEXT,
	drawn_by TEXT,
	text TEXT, status TEXT, source TEXT, scores TEXT, confidence DOUBLE, asked BOOLEAN, backend_label TEXT, checked_label TEXT, answer TEXT, shot_marks TEXT,
	PRIMARY KEY (id)
);
INSERT INTO "predictions" VALUES('fs-01',1780000000.0,'tickets','5c1e0b7a9d3f2e41','random','main','ok','billing','{"group":"English"}','["b1","r2"]','miss','ab12',900,2,0,0,'00000000000000000000000000000000',NULL,'["group"]','I was charged twice','ok','combined','{"billing":0.75,"refund":0.25}',0.7,1,'refund',NULL,'Refund.','["0a1b2c3d4e5f","0a1b2c3d4e5f"]');
INSERT INTO "predictions" VALUES('fs-02',1780000001.0,'tickets','5c1e0b7a9d3f2e41','random','main','ok','billing','{}','["b1","r2"]','miss',NULL,900,2,0,0,'00000000000000000000000000000001','T-7',NULL,NULL,'ok','backend',NULL,NULL,1,'billing',NULL,NULL,NULL);
INSERT INTO "predictions" VALUES('fs-03',1780000002.0,'tickets','5c1e0b7a9d3f2e41','random','main','error',NULL,'{"group":"English"}','[]','miss',NULL,0,0,0,0,'00000000000000000000000000000002',NULL,NULL,NULL,NULL,NULL,NULL,NULL,1,NULL,NULL,NULL,NULL);
INSERT INTO "predictions" VALUES('fs-05',1780000003.0,'other','5c1e0b7a9d3f2e41','zero-shot','main','ok','billing','{}','[]','miss',NULL,90,2,0,0,'00000000000000000000000000000003',NULL,NULL,'Money back, please','ok','backend',NULL,NULL,1,NULL,NULL,NULL,NULL);
CREATE TABLE properties (
	name TEXT NOT NULL,
	value TEXT NOT NULL,
	PRIMARY KEY (name)
);
INSERT INTO "properties" VALUES('secret fingerprint','1a27d8c5be8b5451');
CREATE TABLE queued (
	id TEXT NOT NULL,
	queue TEXT NOT NULL,
	time DOUBLE NOT NULL,
	task TEXT NOT NULL,
	text_hash TEXT NOT NULL,
	place INTEGER NOT NULL,
	drawn_by TEXT,
	skipped BOOLEAN NOT NULL,
	reviewer TEXT,
	held_until DOUBLE NOT NULL,
	PRIMARY KEY (id, queue)
);
INSERT INTO "queued" VALUES('fs-05','measure',1780000065.0,'other','00000000000000000000000000000003',0,'[""]',1,'',1780000000.0);
CREATE TABLE setups (
	task TEXT NOT NULL,
	setup TEXT NOT NULL,
	time DOUBLE NOT NULL,
	model TEXT NOT NULL,
	PRIMARY KEY (task, setup)
);
INSERT INTO "setups" VALUES('tickets','5c1e0b7a9d3f2e41',1780000000.0,'gpt-4');
CREATE TABLE tallies (
	task TEXT NOT NULL,
	kind TEXT NOT NULL,
	attribute TEXT NOT NULL,
	"group" TEXT NOT NULL,
	gold TEXT NOT NULL,
	predicted TEXT NOT NULL,
	n BIGINT NOT NULL,
	PRIMARY KEY (task, kind, attribute, "group", gold, predicted)
);
INSERT INTO "tallies" VALUES('tickets','predictions','','','','',3);
INSERT INTO "tallies" VALUES('tickets','predictions','group','English','','',2);
INSERT INTO "tallies" VALUES('tickets','unmatched','','','','',1);
INSERT INTO "tallies" VALUES('tickets','texts','','','billing','billing',1);
INSERT INTO "tallies" VALUES('tickets','sampled texts','','','billing','billing',1);
INSERT INTO "tallies" VALUES('tickets','texts','group','English','billing','billing',1);
INSERT INTO "tallies" VALUES('tickets','sampled texts','group','English','billing','billing',1);
INSERT INTO "tallies" VALUES('tickets','texts','','','refund','billing',1);
INSERT INTO "tallies" VALUES('tickets','texts','group','German','refund','billing',1);
INSERT INTO "tallies" VALUES('tickets','feedback','','','','',3);
INSERT INTO "tallies" VALUES('tickets','sampled feedback','','','','',1);
INSERT INTO "tallies" VALUES('tickets','feedback','group','English','','',2);
INSERT INTO "tallies" VALUES('tickets','sampled feedback','group','English','','',1);
INSERT INTO "tallies" VALUES('tickets','predictions','group','German','','',1);
INSERT INTO "tallies" VALUES('tickets','feedback','group','German','','',1);
INSERT INTO "tallies" VALUES('tickets','failures','','','','error',1);
INSERT INTO "tallies" VALUES('tickets','judged failures','','','','error',1);
INSERT INTO "tallies" VALUES('tickets','failures','group','English','','error',1);
INSERT INTO "tallies" VALUES('tickets','judged failures','group','English','','error',1);
INSERT INTO "tallies" VALUES('tickets','texts','','','billing','(failed call)',1);
INSERT INTO "tallies" VALUES('tickets','texts','group','English','billing','(failed call)',1);
INSERT INTO "tallies" VALUES('tickets','regrouped','group','German','','',1);
CREATE TABLE windows (
	task TEXT NOT NULL,
	since DOUBLE NOT NULL,
	PRIMARY KEY (task)
);
CREATE INDEX predictions_by_task_and_time ON predictions (task, time);
CREATE INDEX predictions_by_reference ON predictions (reference) WHERE reference IS NOT NULL;
CREATE INDEX unmatched_feedback ON feedback (task, time) WHERE unmatched;
CREATE INDEX erasures_still_cached ON erasures (cache_key) WHERE cache_key IS NOT NULL;
CREATE INDEX pending_by_task ON pending (task, number);
CREATE INDEX judgements_by_text ON judgements (text_hash);
CREATE INDEX lessons_by_text ON lessons (text_hash);
COMMIT;
