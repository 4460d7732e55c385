"""Words that say what the next name or value is. They only refine what position and rarity show, in any language."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import regex

from remnant.scan.text import Plain

OWNER, STAFF, RELATION = "owner", "staff", "relation"
PHONE, EMAIL, ADDRESS, BIRTH = "phone number", "email address", "home address", "date of birth"
ACCOUNT, NATIONAL_ID, CARD, IBAN = "account number", "national id", "card number", "iban"
PASSWORD, PIN = "password", "pin"
THING = "thing"  # the number of a product or a release, which is nobody's
_LONGEST = 5  # words in a cue


class Cues:
    def __init__(self, phrases: Mapping[str, str]) -> None:
        """A meaning -> its phrases, with commas between them."""
        self._phrases = phrases

    @cached_property
    def _meanings(self) -> dict[tuple[str, ...], str]:
        meanings = {}
        for meaning, phrases in self._phrases.items():
            for phrase in phrases.split(","):
                meanings[words_of(phrase)] = meaning
        return meanings

    def __contains__(self, word: str) -> bool:
        """Whether this folded word is a cue by itself."""
        return (word,) in self._meanings

    def ending(self, words: Sequence[str]) -> str | None:
        """The meaning of the cue with which the folded words end."""
        return self.last_in(words, within=0)

    def last_in(self, words: Sequence[str], within: int | None = None) -> str | None:
        """The meaning of the last cue in the folded words. At most `within` words may follow it."""
        earliest = 0 if within is None else max(0, len(words) - within - 1)
        for end in range(len(words), earliest, -1):
            for start in range(max(0, end - _LONGEST), end):
                if meaning := self._meanings.get(tuple(words[start:end])):
                    return meaning
        return None


def words_of(text: str) -> tuple[str, ...]:
    return tuple(Plain(text).folded)


_CUSTOMERS = (
    "customer,client,patient,member,user,caller,employee,applicant,tenant,student,insured,holder,subject,"
    "kunde,kundin,kunden,patientin,mitglied,cliente,clienta,paciente,patiente,paziente,klant,kund,klient,klientka,"
    "pacjent,pacjentka,asiakas,müşteri,клиент,клиентка,пациент,пациентка,客户,顾客,患者,用户,顧客,お客様,고객,환자,"
    "العميل,العميلة,ग्राहक,ลูกค้า,khách hàng,pelanggan,ügyfél,πελάτης,zákazník,клієнт,לקוח"
)
_NAME_WORDS = (
    "name,surname,forename,firstname,lastname,fullname,vorname,nachname,nombre,apellido,apellidos,nom,prénom,nome,"
    "cognome,sobrenome,naam,namn,navn,imię,nazwisko,имя,фамилия,姓名,氏名,名前,이름"
)
CUSTOMERS = Cues({OWNER: f"{_CUSTOMERS},person,account,konto"})
GROUPS = Cues({"group": "session,conversation,conv,chat,thread,dialog,dialogue,call,ticket,case,order,booking,visit"})
NAME_WORDS = Cues({OWNER: _NAME_WORDS})
INTRODUCTIONS = Cues(
    {
        OWNER: "i am,i'm,im,this is,my name is,my name's,myself,ich bin,ich heiße,hier ist,mein name ist,soy,me llamo,"
        "mi nombre es,je suis,je m'appelle,mi chiamo,meu nome é,ik ben,jag heter,jestem,nazywam się,"
        "меня зовут,我是,我叫"
    }
)
ROLES = Cues(
    {
        OWNER: f"{_CUSTOMERS},{_NAME_WORDS},re,bill to",
        STAFF: "agent,staff,operator,handler,assignee,advisor,adviser,engineer,technician,driver,doctor,nurse,"
        "speak to,speak with,talk to,passed to,passed this to,escalated to,transfer you to,handled by,served by,"
        "seen by,approved by,assigned to,you are,bearbeiter,bearbeiterin,"
        "sachbearbeiter,sachbearbeiterin,bearbeitet von,arzt,ärztin,agente,atendido por,atendente,conseiller,"
        "conseillère,traité par,gestito da,operatore,konsultant,оператор,врач,客服,医生,担当,담당자",
        RELATION: "wife,husband,spouse,partner,sister,brother,mother,father,daughter,son,friend,neighbour,neighbor,"
        "colleague,landlord,emergency contact,contact person,next of kin,referred by,ehefrau,ehemann,meine frau,"
        "seine frau,schwester,bruder,mutter,tochter,nachbarin,nachbar,esposa,esposo,mujer,hermana,hermano,madre,hija,"
        "vecina,vecino,épouse,ma femme,mari,sœur,frère,voisine,moglie,marito,sorella,żona,siostra,sąsiadka,жена,муж,"
        "сестра,妻子,丈夫,邻居,朋友,妻,夫",
    }
)
PASSWORDS = (
    "password,passphrase,passwort,kennwort,contraseña,mot de passe,senha,wachtwoord,hasło,пароль,密码,パスワード"
)
FIELDS = Cues(
    {
        PHONE: "phone,telephone,tel,mobile,cell,call,called,callback,ring,reach,reached,fax,whatsapp,telefon,"
        "telefonnummer,handy,rückruf,teléfono,móvil,portable,cellulare,celular,telefone,telefoon,телефон,电话,手机,電話,"
        "전화",
        BIRTH: "born,birth,birthday,birthdate,dob,bday,geboren,geburtsdatum,nació,nacida,nacido,nacimiento,née,"
        "naissance,nata,nato,nascita,nascimento,född,urodzona,urodzony,urodzenia,родилась,родился,рождения,出生,生日,"
        "生年月日,생년월일",
        "social security number": "social security,ssn",
        NATIONAL_ID: "national id,national insurance,nino,nhs,tax id,tax number,id card,dni,nie,cpf,pesel,身份证",
        "passport number": "passport,reisepass,pasaporte,passeport,паспорт,护照",
        "licence number": "licence,license,führerschein",
        CARD: "card,kreditkarte,tarjeta,cartão",
        ACCOUNT: "account,acct,mrn,customer id,customer no,customer number,member no,member id,user id,"
        "membership number,kundennummer,kontonummer,cuenta,compte,conto",
        "order number": "order,invoice,ticket,booking,reservation,reference,ref,case,claim,tracking,policy,"
        "bestellung,rechnung,pedido,commande",
        PIN: "pin,passcode,geheimzahl",
        PASSWORD: PASSWORDS,
        THING: "version,versione,versão,versie,wersja,wersji,версия,версии,版本,バージョン,build,release,"
        "firmware,commit,model,modell,modelo,sku,isbn,iso,rfc,"
        "product,article,artikel,error,error code,fehlercode,flight,flight number",
    }
)
SERVICES = Cues(
    {
        THING: "helpline,hotline,helpdesk,help desk,support line,switchboard,customer service,customer care,"
        "kundenservice,service client,atención al cliente,servizio clienti,infolinia,горячая линия,客服电话"
    }
)
CHANGES = Cues(
    {
        "another": "new,old,other,second,previous,former,changed,work,office,home,neue,alte,nueva,nuevo,nouveau,"
        "nouvelle,nuovo,novo,nowy,новый,新"
    }
)
ALIASES = Cues({"alias": "goes by,known as,aka,alias,nickname,call me,genannt,spitzname,apodada,apodo,dite,detta,ps"})
GREETINGS = frozenset(words_of("dear hi hello hey hallo hola bonjour"))
TITLES = GREETINGS | frozenset(words_of("mr mrs ms miss dr prof ing herr frau don doña sr sra mme"))
FIRMS = frozenset(words_of("ltd inc llc plc corp co gmbh ag kg bv sa srl ab oy group bank"))
PLACES_FOLLOW = frozenset(words_of("in at near the"))
COPULAS = frozenset(words_of("is ist es est är"))
AND = regex.compile(r"(?i),? ?(?:[&和与と、]|and|und|et|en|och|og|[eiyи]) ?")
